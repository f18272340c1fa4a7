"""One transform's graphs, by key and then by host state."""

import copy
import itertools
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, Self

from workbench.graphs.variants import Variants


class Cache:
    """Keeps the entries that were used last. Subclass it and override `victim` to evict by another rule.

    capacity: the most entries.
    max_bytes: the most memory that they may keep alive, beside the model and the shared pool. By default, 30% of
        what is free.

    An entry serves one key in one host state, and has `hits`, `replays` and `phase`. Its graphs go with it.
    """

    def __init__(self, capacity: int = 256, max_bytes: int | None = None) -> None:
        if capacity < 1:
            raise ValueError(f"capacity must be at least 1, not {capacity}.")
        if max_bytes is not None and max_bytes < 0:
            raise ValueError(f"max_bytes must be at least 0, not {max_bytes}.")
        self.capacity, self.max_bytes = capacity, max_bytes
        self.claimed = False  # keys say nothing of the model, so two transforms cannot share a cache
        self._start()

    def __len__(self) -> int:
        return len(self.entries)

    def hit(self, entry: Any) -> None:
        self.hits += 1
        entry.hits += 1
        self.entries.move_to_end(entry.number)

    def put(self, key: Hashable, entry: Any, variants: Variants) -> None:
        while len(self.entries) >= self.capacity:
            self._evict(self.entries[self.victim()])
        entry.key, entry.number = key, next(self._numbers)
        self.entries[entry.number], self.variants[key] = entry, variants
        variants.add(entry)

    def trim(self, newest: Any, room_bytes: float) -> None:
        """`newest` stays whatever its size. The static tensors that it reads are in use, and any others may be held by
        nothing but their entries, as the key-value cache of an earlier request is."""
        limit = room_bytes if self.max_bytes is None else self.max_bytes
        in_use = newest.static_bytes().keys()
        del self.entries[newest.number]
        try:
            while self.entries:
                static = {key: n for entry in self.entries.values() for key, n in entry.static_bytes().items()}
                held = sum(entry.own_bytes() for entry in self.entries.values())
                held += sum(static[key] for key in static.keys() - in_use)
                if not held or held + newest.own_bytes() <= limit:
                    break
                self._evict(self.entries[self.victim()])
        finally:
            self.entries[newest.number] = newest

    def victim(self) -> Hashable:
        """Which of `entries` to evict."""
        oldest: Hashable = next(iter(self.entries))
        return oldest

    def discard(self, entry: Any) -> None:
        del self.entries[entry.number]
        (left := self.variants[entry.key].entries).remove(entry)
        if not left:
            del self.variants[entry.key]

    def clear(self) -> None:
        self.entries.clear()
        self.variants.clear()

    def _evict(self, entry: Any) -> None:
        self.discard(entry)
        self.evictions += 1
        if entry.key not in self.variants:
            entry.evicted()

    def _start(self) -> None:
        self.entries: OrderedDict[Hashable, Any] = OrderedDict()  # the most recently used last
        self.variants: dict[Hashable, Variants] = {}  # by key
        self.hits = self.misses = self.evictions = 0
        self._numbers = itertools.count()

    def _emptied(self) -> Self:
        """Another of the same kind and settings."""
        other = copy.copy(self)
        other._start()
        return other
