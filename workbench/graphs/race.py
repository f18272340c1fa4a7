"""Which way of making a call is the fastest, from real calls that are made each way in turn. Pure."""

import statistics
from collections.abc import Sequence

from workbench.records.plan import Way

ROUNDS = 7
_CLEAR_LEAD = 0.97


class Race:
    """The first of the ways is in use, and another needs a clear lead to take its place."""

    def __init__(self, ways: Sequence[Way]) -> None:
        self._seconds: dict[Way, list[float]] = {way: [] for way in ways}

    @property
    def turn(self) -> Way:
        return min(self._seconds, key=lambda way: len(self._seconds[way]))

    @property
    def over(self) -> bool:
        return len(self._seconds[self.turn]) >= ROUNDS

    def add(self, way: Way, seconds: float) -> None:
        self._seconds[way].append(seconds)

    def times_us(self) -> dict[Way, float]:
        return {way: statistics.median(each) * 1e6 for way, each in self._seconds.items()}

    def winner(self) -> Way:
        times = self.times_us()
        best, *others = times
        for way in others:
            best = way if times[way] < _CLEAR_LEAD * times[best] else best
        return best
