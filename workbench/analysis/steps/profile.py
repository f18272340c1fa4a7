"""A recording by step. Everything else that is shown of steps starts from here."""

import functools

import numpy as np

from workbench.analysis.accounting import Accounting, account
from workbench.analysis.steps import markers, ranks
from workbench.analysis.steps.estimate import estimate
from workbench.analysis.steps.measuring import Kind, Measured
from workbench.analysis.steps.work import Work, work_by_process
from workbench.analysis.words import listing
from workbench.records.errors import BadInput
from workbench.records.events import Intent, StepRange
from workbench.records.recording import Recording
from workbench.records.summary import Steps
from workbench.records.tables import Table


class Profile:
    """Of a trace or a watched program. An experiment's calls are ours, with checks between them, so it has no steps."""

    def __init__(self, recording: Recording, step: str = "", accounting: Accounting | None = None) -> None:
        """`step` names the range that is one step, in place of any that the recording names."""
        self.recording = recording
        self.step = step or (named.name if (named := recording.last(StepRange)) else "")
        applies = (intent := recording.last(Intent)) is not None and intent.kind in ("import", "watch")
        works = work_by_process(recording, accounting or account(recording)) if applies else ()
        self.processes = [Measured(work, self.step) for work in works]

    def __bool__(self) -> bool:
        return bool(self.processes)

    @functools.cached_property
    def collectives(self) -> list[ranks.Collectives]:
        return ranks.collectives([each.kinds[0] for each in self.processes])

    @functools.cached_property
    def slowest(self) -> int:
        """A position in `processes`."""
        return ranks.slowest([each.kinds[0] for each in self.processes], self.collectives) if self.processes[1:] else 0

    @property
    def main(self) -> Kind:
        return self.processes[self.slowest].kinds[0]

    @property
    def has_steps(self) -> bool:
        return bool(self) and not self.main.measured.found.whole

    def summary(self) -> Steps | None:
        if not self.has_steps:
            return None
        kind = self.main
        times_us = kind.time_us, kind.busy_us, kind.outside_us, estimate(kind).graphed_us, kind.idle_us
        return Steps(len(kind.steps), *(round(us, 3) for us in times_us), kind.measured.found.by)  # type: ignore[call-arg, arg-type]

    def step_numbers(self) -> Table:
        """For each of the recording's operations, its step within its process, from 1; or 0."""
        numbers = np.zeros(len(self.recording.ops), int)
        for each in self.processes:
            numbers[each.work.row[each.at]] = (each.step + 1) * (not each.found.whole)
        return numbers


def range_names(recording: Recording) -> list[str]:
    """Those that a user could name as the step."""
    return _range_names(list(work_by_process(recording, account(recording))))


def check_step(recording: Recording, step: str) -> None:
    works = list(work_by_process(recording, account(recording)))
    if not any(markers.named(work, step) for work in works):
        names = _range_names(works)
        known = f"There are {listing(names, 12)}." if names else "Mark one with record_function, or with NVTX."
        raise BadInput(f"No range named {step!r} launched GPU work outside a capture. {known}")


def _range_names(works: list[Work]) -> list[str]:
    found = sorted((marked for work in works for marked in markers.candidates(work)), key=lambda each: -each.covered)
    return list(dict.fromkeys(marked.name for marked in found))
