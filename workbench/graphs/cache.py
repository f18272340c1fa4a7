"""One transform's graphs, by key."""

import copy
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, Self


class Cache:
    """Keeps the `capacity` entries that were used last. Subclass it and override `victim` to evict by another rule.

    An entry has `hits`, `replays` and `phase`. Its graphs and their memory go with it.
    """

    def __init__(self, capacity: int = 16) -> None:
        if capacity < 1:
            raise ValueError(f"capacity must be at least 1, not {capacity}.")
        self.capacity = capacity
        self.entries: OrderedDict[Hashable, Any] = OrderedDict()  # the most recently used last
        self.hits = self.misses = self.evictions = 0
        self.claimed = False  # keys say nothing of the model, so two transforms cannot share a cache

    def __len__(self) -> int:
        return len(self.entries)

    def get(self, key: Hashable) -> Any:
        """The entry, or None."""
        if (entry := self.entries.get(key)) is None:
            self.misses += 1
            return None
        self.hits += 1
        entry.hits += 1
        if len(self.entries) > 1:
            self.entries.move_to_end(key)
        return entry

    def put(self, key: Hashable, entry: Any) -> None:
        self.discard(key)
        while len(self.entries) >= self.capacity:
            del self.entries[self.victim()]
            self.evictions += 1
        self.entries[key] = entry

    def victim(self) -> Hashable:
        """The key to evict."""
        oldest: Hashable = next(iter(self.entries))
        return oldest

    def discard(self, key: Hashable) -> None:
        self.entries.pop(key, None)

    def clear(self) -> None:
        self.entries.clear()

    def _emptied(self) -> Self:
        """Another of the same kind and settings."""
        other = copy.copy(self)
        other.entries, other.hits, other.misses, other.evictions = OrderedDict(), 0, 0, 0
        return other
