"""Decodes one huge array of a JSON document in batches, so that memory follows the batch and not the file.

msgspec does all the parsing. This module only finds where to cut.
"""

import contextlib
import functools
import json
import re
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from workbench.formats import limits
from workbench.records.errors import BadInput

_T = TypeVar("_T")
_BETWEEN_OBJECTS = re.compile(rb"\}\s*,\s*\{")
_GUESS_BYTES = 16 << 10
_MARKS = np.isin(np.arange(256), list(b'"[]{}'))
_CUT_SHORT = "it is cut short: the JSON has no end. Copy it again, or let the profiler finish writing"
# What Kineto has been seen to write: a bandwidth of inf, a key with no value, and a Windows path unescaped.
_NOT_FINITE = re.compile(rb'":\s*(?:-?(?:nan|NaN|inf|Infinity)\s*)?(?=[,}]\s*["\]},])')
_BACKSLASH = re.compile(rb'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|\\')


class NoArray(BadInput):
    """The document is sound JSON of some other kind."""


class ArrayReader(Generic[_T]):
    """The array is the document itself, or its top-level `key`. `rest` is whole once `batches` has ended."""

    def __init__(self, blocks: Iterator[bytes], key: str, item: type[_T]) -> None:
        self._blocks, self._key = blocks, key
        self._decoder = msgspec.json.Decoder(list[item], strict=False)  # type: ignore[valid-type]
        self._buffer = b""
        self.rest: dict[str, Any] = {}

    def batches(self) -> Iterator[list[_T]]:
        head = self._open()
        ended = False
        while not ended:
            batch = self._guessed()
            if batch is None:
                batch, ended = self._exact()
            yield batch
            if not ended and not self._grow() and not batch:
                raise BadInput(_CUT_SHORT)
        self._close(head)

    def _grow(self) -> bool:
        """At least doubles the buffer, so that a long value is not scanned again for every block."""
        before = len(self._buffer)
        if before > limits.MAX_EVENT_BYTES:
            raise BadInput(f"a value in it is longer than the limit of {limits.MAX_EVENT_BYTES >> 20} MB")
        for block in self._blocks:
            self._buffer += block
            if len(self._buffer) > 2 * before:
                break
        return len(self._buffer) > before

    def _open(self) -> bytes:
        """Reads up to the array's first item, and gives what came before the array."""
        opening = re.compile(rb'"%b"\s*:\s*\[' % self._key.encode())
        while self._grow():
            if self._buffer.lstrip().startswith(b"["):
                self._buffer = self._buffer.lstrip()[1:]
                return b""
            for match in opening.finditer(self._buffer):
                places, depths = _brackets(self._buffer[: match.end()])
                if len(places) and (places[-1], depths[-1]) == (match.end() - 1, 2):
                    head, self._buffer = self._buffer[: match.end() - 1], self._buffer[match.end() :]
                    return head
                if len(places) > 100_000:  # not metadata, and each further try would scan it all again
                    break
        if _brackets(self._buffer)[1][-1:].any():
            raise BadInput(_CUT_SHORT)
        hint = " A flashinfer-bench solution is for `workbench run`" if b'"entry_point"' in self._buffer else ""
        raise NoArray(f"it is JSON with no top-level `{self._key}` list, so it is not a Chrome trace.{hint}")

    def _guessed(self) -> list[_T] | None:
        """Cuts at the last `},{`. If that was inside a string or an item, the batch does not parse."""
        found = list(_BETWEEN_OBJECTS.finditer(self._buffer, max(0, len(self._buffer) - _GUESS_BYTES)))
        if not found:
            return None
        try:
            batch = self._decoder.decode(b"[%b]" % self._buffer[: found[-1].start() + 1])
        except (ValueError, RecursionError):
            return None
        self._buffer = self._buffer[found[-1].end() - 1 :]
        return batch

    def _exact(self) -> tuple[list[_T], bool]:
        """The whole items in the buffer, and whether the array ends after them."""
        places, depths = _brackets(self._buffer)
        closed = places[depths < 0]
        if not len(closed) and not (depths == 0).any():
            return [], False
        end = int(closed[0]) if len(closed) else int(places[depths == 0][-1]) + 1
        items, self._buffer = self._buffer[:end].strip().strip(b","), self._buffer[end + bool(len(closed)) :]
        return self._decode(b"[%b]" % items), bool(len(closed))

    def _decode(self, text: bytes) -> list[_T]:
        try:
            try:
                return self._decoder.decode(text)
            except msgspec.ValidationError:
                raise
            except ValueError:
                return self._decoder.decode(_repaired(text))
        except msgspec.ValidationError as error:
            raise BadInput(f"it is not a Chrome trace: {unplaced(error)}") from None

    def _close(self, head: bytes) -> None:
        while self._grow():
            pass
        text = head + b"[]" + self._buffer
        if _brackets(text)[1][-1:].any():
            raise BadInput(_CUT_SHORT)
        document = msgspec.json.decode(_repaired(text))
        self.rest = document if isinstance(document, dict) else {}


def unplaced(error: msgspec.ValidationError) -> str:
    """Without the item's position, which is in a batch and not in the file."""
    return re.sub(r"\$\[\d+\]", "event", str(error))


def _brackets(text: bytes) -> tuple[NDArray[Any], NDArray[Any]]:
    """Where the brackets outside strings are, and the depth after each."""
    codes = np.frombuffer(text.replace(b"\\\\", b"  ").replace(b'\\"', b"  "), np.uint8)
    places = np.flatnonzero(_MARKS[codes])
    quotes = codes[places] == ord('"')
    places = places[~quotes & ~np.logical_xor.accumulate(quotes)]
    depths = np.cumsum(np.where(np.isin(codes[places], list(b"[{")), 1, -1))
    if depths.max(initial=0) > limits.MAX_NESTING:
        raise BadInput(f"it is nested deeper than the limit of {limits.MAX_NESTING} levels")
    return places, depths


def _repaired(text: bytes) -> bytes:
    """Strict JSON, from the near-JSON that profilers write."""
    try:
        document = _loosely(text)
        strict = json.dumps(document, ensure_ascii=False, allow_nan=False)
    except json.JSONDecodeError as error:
        near = error.doc[max(0, error.pos - 30) : error.pos + 30]
        raise BadInput(f"it is not valid JSON: {error.msg.lower()}, near {' '.join(near.split())!a}") from None
    except ValueError:
        raise BadInput("a number in it is out of range") from None
    return strict.encode(errors="replace")


def _loosely(text: bytes) -> Any:
    """The patterns cannot tell a string's inside from its outside, so they are the last resort."""
    load = functools.partial(json.loads, strict=False, parse_constant=lambda _: None)
    with contextlib.suppress(json.JSONDecodeError):
        return load(text.decode(errors="replace"))
    text = _BACKSLASH.sub(lambda match: match[1] or b"\\\\", _NOT_FINITE.sub(b'":null', text))
    return load(text.decode(errors="replace"))
