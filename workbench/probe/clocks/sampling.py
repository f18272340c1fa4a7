"""Takes samples in interleaved rounds, so that drift in clocks or load falls on all that is compared alike."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from workbench.analysis.statistics import is_tight
from workbench.records.events import Part

Draw = Callable[[int], list[float]]  # about so many samples, in microseconds

_ROUND_S = 0.002
_WARM_S = 0.01
_LEAST_S = 0.1
_FEWEST, _MOST = 5, 600


class CannotTime(Exception):
    """The method cannot time this call. No other stands in for it."""


@dataclass
class Series:
    mode: str
    part: Part
    draw: Draw
    values_us: list[float] = field(default_factory=list)
    refusal: str = ""
    per_round: int = 1

    def take(self, *, keep: bool = True) -> None:
        started = time.perf_counter()
        try:
            values = self.draw(self.per_round)
        except CannotTime as refusal:
            self.refusal = str(refusal)
        else:
            each_s = (time.perf_counter() - started) / self.per_round
            self.per_round = max(1, min(4 * self.per_round, 30, int(_ROUND_S / each_s)))
            self.values_us += values if keep else []


def sample(series: list[Series], budget_s: float, *between_rounds: Callable[[], None]) -> None:
    """Until every median is known within 1%, or the budget is spent. The first rounds only wake the clocks."""
    started, rounds = time.perf_counter(), 0
    while rounds < 2 or time.perf_counter() - started < _WARM_S * len(series):
        rounds += _round(series, rounds, keep=False)
    started, checked_s = time.perf_counter(), min(_LEAST_S, budget_s)
    while live := [one for one in series if not one.refusal]:
        rounds += _round(live, rounds)
        for read in between_rounds:
            read()
        fewest, spent_s = min(len(one.values_us) for one in live), time.perf_counter() - started
        if fewest >= _MOST or (fewest >= _FEWEST and spent_s >= budget_s):
            return
        if spent_s >= checked_s and fewest:
            checked_s = spent_s * 1.25
            if all(is_tight(one.values_us) for one in live if one.part == "call"):
                return


def _round(series: list[Series], number: int, *, keep: bool = True) -> int:
    for one in series[:: -1 if number % 2 else 1]:
        if not one.refusal:
            one.take(keep=keep)
    return 1
