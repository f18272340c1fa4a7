"""The entries of one cache key, one for each host state, and when another is worth making."""

from typing import TYPE_CHECKING

from workbench.graphs.demand import WORTHWHILE_REPLAYS

if TYPE_CHECKING:
    from workbench.graphs.entry import CacheEntry
    from workbench.graphs.state.changes import Change

_FREE_TRIES = 4
_LONGEST_WAIT = 256


class Variants:
    """A new state gets an entry at once, until several in a row were made in vain. From then on it must first last
    for some calls, twice as many each time. An entry that pays, or an old state that comes back, earns that back."""

    def __init__(self) -> None:
        self.entries: list[CacheEntry] = []  # the most recently used first
        self.warned = False
        self._unpaid = self._lasted = 0
        self._changes: list[Change] = []

    def add(self, entry: "CacheEntry") -> None:
        self.entries.insert(0, entry)
        self._unpaid += 1
        self._lasted, self._changes = 0, []

    def find(self) -> "CacheEntry | None":
        """The entry whose guard holds, or else one that has no guard yet."""
        latest = self.entries[0]
        if latest.guard is not None and latest.guard.holds():
            return latest
        found = next((each for each in self.entries[1:] if each.guard is not None and each.guard.holds()), None)
        if found is not None and not found.returned_to:
            found.returned_to, self._unpaid = True, max(0, self._unpaid - 1)
        found = found or next((each for each in self.entries if each.guard is None), None)
        if found is not None:
            self.entries.remove(found)
            self.entries.insert(0, found)
        return found

    def admits(self, changes: "list[Change]") -> bool:
        """Whether to make an entry for the present state, which differs so from that of the latest entry."""
        for entry in self.entries:
            if entry.replays >= WORTHWHILE_REPLAYS and not entry.paid:
                entry.paid, self._unpaid, self.warned = True, 0, False
        if self._unpaid < _FREE_TRIES:
            return True
        same = len(changes) == len(self._changes) and all(
            a.agrees(b) for a, b in zip(changes, self._changes, strict=True)
        )
        self._lasted, self._changes = self._lasted + 1 if same else 0, changes
        return self._lasted >= min(1 << (self._unpaid - _FREE_TRIES), _LONGEST_WAIT)
