"""The times of each step of a process, and their medians for each kind of step."""

import functools
from dataclasses import dataclass

import numpy as np

from workbench.analysis.steps.arrays import members, sums, unions
from workbench.analysis.steps.finding import find_steps
from workbench.analysis.steps.gaps import Cause, Gaps, find_gaps, idle_ns
from workbench.analysis.steps.work import Work
from workbench.records.tables import Table


class Measured:
    """Arrays have an entry for each step. A step's time runs from its first operation to the next step's, on the GPU:
    a host that runs ahead of a busy GPU would make steps look shorter than their work."""

    def __init__(self, work: Work, wanted: str = "") -> None:
        self.work, self.found = work, find_steps(work, wanted)
        lo, hi, ops = self.found.lo, self.found.hi, work.ops
        self.at, self.step = at, _ = members(lo, hi)  # each operation of a step, and that step
        starts_ns, ends_ns, firsts = ops["start_ns"][at], ops["end_ns"][at], np.cumsum(hi - lo) - (hi - lo)
        self.start_ns = _starts_ns(starts_ns, ops["stream"][at], firsts)
        stretch = np.searchsorted(work.stretches, lo, "right")
        self.has_next = np.append((np.diff(stretch) == 0) & (np.diff(self.start_ns) > 0), False)
        self.end_ns = np.where(self.has_next, np.roll(self.start_ns, -1), np.maximum.reduceat(ends_ns, firsts))
        self.time_us = (self.end_ns - self.start_ns) / 1000

    @functools.cached_property
    def busy_us(self) -> Table:
        return self.busy_by(np.ones(len(self.work), bool))

    @functools.cached_property
    def outside_us(self) -> Table:
        return self.busy_by(~self.work.graphed) if self.work.graphed.any() else self.busy_us

    @functools.cached_property
    def gaps(self) -> Gaps:
        return find_gaps(self.work)

    @functools.cached_property
    def idle_us(self) -> Table:
        return self.idle_by(np.ones(len(self.gaps.cause), bool))

    def busy_by(self, which: Table) -> Table:
        """The union of some of the work's operations."""
        own, ops = which[self.at], self.work.ops
        at = self.at[own]
        return unions(self.step[own], ops["start_ns"][at], ops["end_ns"][at], len(self.time_us)) / 1000

    def idle_by(self, which: Table) -> Table:
        return idle_ns(self.gaps, which, self.start_ns, self.end_ns) / 1000

    @functools.cached_property
    def kinds(self) -> list["Kind"]:
        """The main one first: that with the most operations, of those that ran since the last capture if some did."""
        found = self.found
        since = found.lo >= np.searchsorted(self.work.launched_ns, max(self.work.captures, default=(0, 0))[0])
        weights = (found.hi - found.lo) * (since if self.work.captures and since.sum() > 1 else 1)
        last = found.kind == found.kind[-1]
        if last.sum() > 2:  # smaller steps that were all over before these began are set-up, such as autotuning
            sizes, before = found.hi - found.lo, ~np.isin(found.kind, found.kind[np.argmax(last) :])
            weights = weights * ~(before & (sizes < np.median(sizes[last])))
        totals = np.bincount(found.kind, weights) + np.bincount(found.kind) / (len(found.lo) + 1)
        return [Kind(self, np.flatnonzero(found.kind == kind)) for kind in np.argsort(-totals) if totals[kind]]


def _starts_ns(starts_ns: Table, streams: Table, firsts: Table) -> Table:
    """Of each step's first operation. Where a side stream fetches a step's input before the step ahead of it has run,
    that of the stream which is used most."""
    first_ns = np.minimum.reduceat(starts_ns, firsts)
    if (first_ns[1:] >= np.maximum.reduceat(starts_ns, firsts)[:-1]).all():
        return first_ns
    used, counts = np.unique(streams, return_counts=True)
    never = np.iinfo(np.int64).max
    main_ns = np.minimum.reduceat(np.where(streams == used[np.argmax(counts)], starts_ns, never), firsts)
    return np.where(main_ns == never, first_ns, main_ns)


@dataclass(frozen=True, eq=False)
class Kind:
    """Like steps. Where the recording has no steps, its figures are totals."""

    measured: Measured
    steps: Table

    @property
    def work(self) -> Work:
        return self.measured.work

    @property
    def phase(self) -> str:
        return self.measured.found.phases[int(self.steps[0])]

    @property
    def title(self) -> str:
        """Numbered, if other kinds have the same word."""
        alike = [kind for kind in self.measured.kinds if kind._word == self._word]
        return f"{self._word} {alike.index(self) + 1}" if alike[1:] else self._word

    @property
    def _word(self) -> str:
        return self.phase or ("graphed" if self.outside_us < self.busy_us else "eager")

    @property
    def typical_span_ns(self) -> tuple[int, int]:
        """From its first launch to the end of its work, or of its work alone where the host is far ahead."""
        measured, step = self.measured, self.typical
        start_ns, end_ns = int(measured.start_ns[step]), int(measured.end_ns[step])
        launched_ns = int(self.work.launched_ns[measured.found.lo[step]])
        return (min(launched_ns, start_ns) if start_ns - launched_ns < end_ns - start_ns else start_ns), end_ns

    @functools.cached_property
    def timed(self) -> Table:
        """Those whose end is the start of another, if there are any."""
        followed = self.steps[self.measured.has_next[self.steps]]
        return followed if len(followed) else self.steps

    @functools.cached_property
    def usual(self) -> Table:
        """The middle half of those by their time. A first step that loads kernels would swamp a mean."""
        if self.measured.found.whole:
            return self.steps
        order = self.timed[np.argsort(self.measured.time_us[self.timed], kind="stable")]
        skipped = (len(order) + 1) // 4
        return np.sort(order[skipped : len(order) - skipped])

    @property
    def typical(self) -> int:
        """The one step to show."""
        order = self.timed[np.argsort(self.measured.time_us[self.timed], kind="stable")]
        return int(order[-1 if self.measured.found.whole else (len(order) - 1) // 2])

    def median(self, values: Table, *, timed: bool = False) -> float:
        own = values[self.timed if timed else self.steps]
        return float(own.sum() if self.measured.found.whole else np.median(own))

    def median_of(self, values: Table) -> float:
        """Of each step's sum of a value that its operations have."""
        return self.median(sums(values, self.measured.found.lo, self.measured.found.hi))

    def positions(self, steps: Table | None = None) -> tuple[Table, Table]:
        """Of the operations of its steps, or of some of them; and the number of each one's step among those."""
        steps = self.steps if steps is None else steps
        return members(self.measured.found.lo[steps], self.measured.found.hi[steps])

    @functools.cached_property
    def time_us(self) -> float:
        return self.median(self.measured.time_us, timed=True)

    @functools.cached_property
    def busy_us(self) -> float:
        return self.median(self.measured.busy_us)

    @functools.cached_property
    def outside_us(self) -> float:
        return self.median(self.measured.outside_us)

    @functools.cached_property
    def idle_us(self) -> float:
        """What is left, since medians of the parts need not add up."""
        return (
            max(0.0, self.time_us - self.busy_us - self.between_us) if self.measured.idle_us[self.usual].any() else 0.0
        )

    @functools.cached_property
    def between_us(self) -> float:
        """GPU work in a step's time that no step launched, as when the range that was named is only a part."""
        left_us = self.median(self.measured.time_us - self.measured.idle_us - self.measured.busy_us, timed=True)
        return left_us if left_us > 0.05 * self.time_us else 0.0

    @functools.cached_property
    def idle_by_cause_us(self) -> dict[Cause, float]:
        """The idle time, divided as it is in the usual steps."""
        causes = self.measured.gaps.cause
        totals = {cause: float(self.measured.idle_by(causes == cause)[self.usual].sum()) for cause in Cause}
        return {cause: us * self.idle_us / sum(totals.values()) for cause, us in totals.items() if us}
