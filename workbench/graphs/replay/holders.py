"""Arguments that only hold tensors, as a key-value cache does. They count by their contents, so that a new one of the
same shape runs the same graphs. Any other object counts by its identity."""

import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from workbench.graphs.errors import Refusal
from workbench.graphs.state.code import declared_slots
from workbench.graphs.state.reach import is_open
from workbench.graphs.state.structure import Node, flatten, is_record, opaque
from workbench.graphs.state.tensors import is_plain

MOST_HELD_BYTES = 256 << 20  # they are copied in and out at each call
_MOST_COPIED_BYTES = 256 << 30  # of one object, in all its calls. By then graphs of its own would have cost less
_GROWS = (
    "its {} grows at every call. Give it one of a fixed size, which the call writes in place. With "
    'transformers that is generate(..., cache_implementation="static", disable_compile=True)'
)
_MOST_PARTS, _MOST_KINDS = 1024, 256
_MOST_CHANGES = 1  # of structure, or of size in a row. One may be its initialisation


class Held(Node):
    """A holder's structure. It is large, and is hashed several times in each call."""

    @functools.cached_property
    def _hash(self) -> int:
        return tuple.__hash__(self)

    def __hash__(self) -> int:
        return self._hash


def open_holder(value: Any, tensors: list[torch.Tensor], parts: list[Any]) -> Held:
    """`parts` gets the object itself, and each container and object in it. Raises a `Refusal` if it is no holder."""
    found: dict[int, Any] = {}

    def note(each: Any) -> bool:
        if isinstance(each, list | dict) or _opens(each):
            if id(each) in found or len(found) == _MOST_PARTS:
                raise Refusal("it holds a part twice, or too many")
            found[id(each)] = each
        elif isinstance(each, torch.nn.Module):
            raise Refusal("it holds a module")
        return False

    spec = Held(*flatten(value, tensors, _opens, note))
    parts += found.values()
    return spec


def _opens(value: Any) -> bool:
    return _is_plain_class(type(value)) or is_record(value)


def _can_be_rebuilt(kind: Any) -> bool:
    """Whether an object with the same attributes would be as good."""
    special = any(name in vars(base) for base in kind.__mro__ for name in ("__call__", "__del__"))
    own = kind.__new__ is object.__new__ and bool(kind.__dictoffset__ and kind.__weakrefoffset__)
    return own and not special and is_open(kind) and not declared_slots(kind)


_is_plain_class: Callable[[type], bool] = functools.lru_cache(1024)(_can_be_rebuilt)


@dataclass(slots=True)
class _Seen:
    """Of one object."""

    reference: weakref.ref[Any]
    spec: Held | None = None
    nbytes: int = 0
    copied_bytes: int = 0
    changes: int = -1
    growths: int = -1
    apart: bool = False


class Holders:
    """Tells them from other objects, for one transform."""

    def __init__(self) -> None:
        self._kinds: dict[Held, Held | None] = {}  # None for those that a call needs the very object of
        self._seen: dict[int, _Seen] = {}

    def open(self, value: Any, tensors: list[torch.Tensor], parts: list[Any]) -> Held | None:
        """As `open_holder`, if it is one. Raises a `Refusal` if no graph could be used twice."""
        if not _is_plain_class(type(value)) or is_record(value) or (seen := self._history(value)).apart:
            return None
        own, inner = list[torch.Tensor](), list[Any]()
        try:
            spec = open_holder(value, own, inner)
        except Refusal:
            seen.apart = True
            return None
        given_twice = parts and not set(map(id, parts)).isdisjoint(map(id, inner))
        if given_twice or not (own and all(map(_can_be_copied, own))):
            return None
        nbytes = sum([tensor.nbytes for tensor in own])
        seen.growths, seen.nbytes = seen.growths + 1 if nbytes > seen.nbytes else 0, nbytes
        if seen.growths > _MOST_CHANGES:
            raise Refusal(_GROWS.format(type(value).__name__))
        known = self._kinds.get(spec, spec)
        if known is spec and not opaque(spec):  # or the table would keep those alive
            self._remember(spec, spec)
        if (known or spec) is not seen.spec and spec != seen.spec:
            seen.spec, seen.changes = known or spec, seen.changes + 1
            seen.apart = seen.changes > _MOST_CHANGES
        seen.copied_bytes += nbytes
        seen.apart |= seen.copied_bytes > _MOST_COPIED_BYTES
        if known is None or seen.apart or nbytes > MOST_HELD_BYTES:
            return None
        tensors += own
        parts += inner
        return known

    def keep_apart(self, value: Any) -> None:
        """From now on this object counts by its identity."""
        if _is_plain_class(type(value)):
            self._history(value).apart = True

    def refuse(self, spec: Held) -> None:
        """And so do all of this structure."""
        self._remember(spec, None)

    def _remember(self, spec: Held, known: Held | None) -> None:
        if len(self._kinds) >= _MOST_KINDS:
            del self._kinds[next(iter(self._kinds))]
        self._kinds[spec] = known

    def _history(self, value: Any) -> _Seen:
        table, key = self._seen, id(value)
        if key not in table:
            table[key] = _Seen(weakref.ref(value, lambda _: table.pop(key, None)))
        return table[key]


def _can_be_copied(tensor: torch.Tensor) -> bool:
    """Not if it has attributes, as `mark_static` gives it. The compiler's mark is on each tensor of a new cache."""
    bare = is_plain(tensor) and not tensor.requires_grad and tensor.grad is None
    return bare and vars(tensor).keys() <= {"_dynamo_static_input_type"}
