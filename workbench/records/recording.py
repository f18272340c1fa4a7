"""A recording: events in order, each stored as one chunk of compressed MessagePack."""

import functools
import operator
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np

from workbench.records.errors import BadInput
from workbench.records.events import Event, Process, Rows, Site, Source
from workbench.records.tables import CALLS, NAME_COLUMNS, OPS, RANGES, Table, pack, unpack

_E = TypeVar("_E", bound=Event)
_TABLES = {"ops": OPS, "calls": CALLS, "ranges": RANGES}
_DECODER: msgspec.msgpack.Decoder[Event] = msgspec.msgpack.Decoder(
    functools.reduce(operator.or_, Event.__subclasses__())
)
_NATIVE_SUFFIXES = (".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp")
CHUNK_ROWS = 100_000
MAX_CHUNK_BYTES = 256 << 20


def encode(event: Event) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(event), 1)


def decode(chunk: bytes) -> Event:
    inflater = zlib.decompressobj()
    try:
        data = inflater.decompress(chunk, MAX_CHUNK_BYTES)
        if not inflater.eof:
            raise ValueError(f"it is cut short, or unpacks to more than {MAX_CHUNK_BYTES >> 20} MB")
        return _DECODER.decode(data)
    except (zlib.error, ValueError, msgspec.DecodeError) as error:
        raise BadInput(f"A part of the recording is damaged, or is from a newer version: {error}.") from error


class Names:
    """Strings by index, each once. Index 0 is the empty string."""

    def __init__(self) -> None:
        self.texts = [""]
        self._indices = {"": 0}

    def index(self, text: str) -> int:
        index = self._indices.setdefault(text, len(self.texts))
        if index == len(self.texts):
            self.texts.append(text)
        return index

    def adopt(self, table: Table, texts: Sequence[str]) -> Table:
        """Points the table's name columns, which index `texts`, at these names instead."""
        for column in NAME_COLUMNS:
            if column in (table.dtype.names or ()) and table[column].any():
                used, places = np.unique(table[column], return_inverse=True)
                table[column] = np.array([self.index(texts[i]) for i in used], np.int32)[places]
        return table


def row_events(names: Sequence[str], **tables: Table) -> list[Rows]:
    """The tables (`ops`, `calls`, `ranges`) as events of bounded size, each with only the names that it uses."""
    events = []
    for start in range(0, max(map(len, tables.values()), default=0), CHUNK_ROWS):
        own = Names()
        parts = {key: pack(own.adopt(table[start : start + CHUNK_ROWS].copy(), names)) for key, table in tables.items()}
        events.append(Rows(own.texts, **parts))
    return events


class Recording:
    """The evidence of one run. It only grows, so a live view extends it with the chunks that are new."""

    def __init__(self, events: Iterable[Event] = ()) -> None:
        self.length = 0  # in events
        self.sites: dict[int, Site] = {}
        self.sources: dict[str, str] = {}
        self._names = Names()
        self._facts: dict[type[Event], list[Any]] = {}
        self._parts: dict[str, list[Table]] = {key: [np.zeros(0, dtype)] for key, dtype in _TABLES.items()}
        self.extend(events)

    def extend(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, Rows):
                self._add_rows(event)
            elif isinstance(event, Site):
                self.sites[event.id] = event
            elif isinstance(event, Source):
                self.sources[event.path] = event.text
            else:
                self._facts.setdefault(type(event), []).append(event)
            self.length += 1

    def all(self, kind: type[_E]) -> list[_E]:
        return list(self._facts.get(kind, ()))

    def last(self, kind: type[_E]) -> _E | None:
        return self._facts[kind][-1] if kind in self._facts else None

    def is_native(self, site: int) -> bool:
        """Whether the site is a line of C, C++ or CUDA."""
        return site in self.sites and self.sites[site].file.endswith(_NATIVE_SUFFIXES)

    @property
    def processes(self) -> list[Process]:
        """In order of their numbers."""
        latest = {process.number: process for process in self.all(Process)}
        return [latest[number] for number in sorted(latest)]

    @property
    def names(self) -> list[str]:
        return self._names.texts

    @property
    def ops(self) -> Table:
        return self._table("ops")

    @property
    def calls(self) -> Table:
        return self._table("calls")

    @property
    def ranges(self) -> Table:
        return self._table("ranges")

    def _add_rows(self, rows: Rows) -> None:
        try:
            tables = {
                key: self._names.adopt(unpack(getattr(rows, key), dtype), rows.names) for key, dtype in _TABLES.items()
            }
        except (ValueError, IndexError) as error:
            raise BadInput(f"A table of the recording is damaged: {error}.") from error
        for key, table in tables.items():
            self._parts[key].append(table)

    def _table(self, key: str) -> Table:
        """Rows in order of their start. CUPTI delivers them in no order."""
        parts = self._parts[key]
        if len(parts) > 1:
            # As plain bytes, NumPy copies a row at once and not field by field, which is several times faster.
            rows = np.concatenate([part.view(f"V{part.itemsize}") for part in parts])
            order = np.argsort(rows.view(_TABLES[key])["start_ns"], kind="stable")
            parts[:] = [rows.take(order).view(_TABLES[key])]
        return parts[0]
