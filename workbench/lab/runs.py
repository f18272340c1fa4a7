"""Reading and changing runs: those in the store, and the recorded ones that ship."""

import dataclasses
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from workbench.analysis.comparison import Comparison
from workbench.analysis.gallery import Twins, in_order
from workbench.analysis.steps.profile import check_step
from workbench.analysis.summary import analyse
from workbench.catalogue import folders
from workbench.formats.bundle import BundledRun
from workbench.jobs.runner import Runner
from workbench.lab.access import Access, Part, writes
from workbench.lab.comparing import compare_runs, floors_for, newest_calibration
from workbench.records.errors import BadInput
from workbench.records.events import Event, StepRange
from workbench.records.recording import Recording
from workbench.records.run import Run
from workbench.store.recorded import recorded
from workbench.store.source import Query, RunSource
from workbench.views.subject import Subject

_FOLLOW_S = 0.04


class Facets(NamedTuple):
    """The values by which the stored runs can be filtered."""

    names: list[str]
    verdicts: list[str]
    gpus: list[str]
    findings: list[str]


class Runs(Part):
    """Wherever a run's id is taken, so is any start of it that names one run."""

    def __init__(self, access: Access, runner: Runner) -> None:
        super().__init__(access)
        self._store, self._runner = access.store, runner

    def get(self, run_id: str) -> Run:
        def stored() -> Run:
            source, whole_id = self._find(run_id)
            return source.run(whole_id)

        return self._runner.read(run_id, stored)

    def find(self, *, limit: int | None = None, offset: int = 0, **filters: Any) -> list[Run]:
        """Stored runs, newest first, by the fields of a `Query`."""
        return [self._runner.unstored(run.id) or run for run in self._store.runs(Query(**filters), limit, offset)]

    def outlines(self, *, limit: int | None = None, **filters: Any) -> list[Run]:
        """As `find`, but quicker, and with no summaries."""
        return self._store.outlines(Query(**filters), limit)

    def count(self, **filters: Any) -> int:
        return self._store.count(Query(**filters))

    def facets(self) -> Facets:
        names, verdicts, gpus, findings = map(self._store.values, ("name", "verdict", "gpu", "findings"))
        return Facets(names, verdicts, gpus, sorted({code for codes in findings for code in codes.split()}))

    def recorded(self, *, limit: int | None = None, offset: int = 0, **filters: Any) -> list[Run]:
        """The demos' runs, in the order in which they ship."""
        return recorded(folders.DEMOS).runs(Query(**filters), limit, offset)

    def gallery(self) -> dict[str, Twins]:
        """The recorded faults by name, in the order of the findings that they show."""
        faults = recorded(folders.GALLERY)
        bundles = faults.bundles.items()
        return in_order({name: (list(map(faults.run, ids)), faults.recording(ids[0]).sources) for name, ids in bundles})

    def is_recorded(self, run_id: str) -> bool:
        return self._find(run_id)[0] is not self._store

    def ships(self, run_id: str) -> bool:
        """Whether a recorded run has this whole id, even if the store has a copy of it too."""
        return any(run_id in recorded(folder).ids(run_id) for folder in (folders.DEMOS, folders.GALLERY))

    def recording(self, run_id: str, known: Recording | None = None) -> Recording:
        """Given what an earlier call returned, it reads only the chunks that are new."""
        source, run_id = self._find(run_id)
        return source.recording(run_id, known)

    def log(self, run_id: str) -> str:
        source, run_id = self._find(run_id)
        return source.log(run_id)

    def subject(self, run: Run, recording: Recording | None = None) -> Subject:
        """The run with all that its view is made from. One that the store would not take has only its summary."""
        if self._runner.unstored(run.id):
            return Subject(run, Recording())
        source, _ = self._find(run.id)
        floors = floors_for([run], self._store, recorded(folders.DEMOS)) if run.summary.timings else {}
        return Subject(
            run, recording or source.recording(run.id), source.log(run.id), floors, source is not self._store
        )

    def by_step(self, run_id: str, step: str = "") -> Subject:
        """The run as it reads if the range `step` is one step. What is stored does not change."""
        run = self.get(run_id)
        if not step:
            return self.subject(run)
        recording = Recording([*self.bundled(run.id).events(), StepRange(step)])
        check_step(recording, step)
        return self.subject(dataclasses.replace(run, summary=analyse(recording)), recording)

    def bundled(self, run_id: str) -> BundledRun:
        source, run_id = self._find(run_id)
        return BundledRun(source.run(run_id), source.chunks(run_id), source.log(run_id))

    def compare(self, run_ids: Sequence[str], step: str = "") -> Comparison:
        """The first is the baseline."""
        subjects = [self.by_step(run_id, step) for run_id in run_ids]
        runs, recordings = [each.run for each in subjects], [each.recording for each in subjects]
        return compare_runs(runs, recordings, self._store, recorded(folders.DEMOS))

    def calibration(self, gpu_name: str | None = None) -> Run | None:
        """The newest that finished, on this kind of GPU or on any. A stored one goes before a recorded one."""
        found = newest_calibration(gpu_name, self._store, recorded(folders.DEMOS))
        return found and found[1]

    def follow(self, run_id: str) -> Iterator[Run]:
        """The run now, and again whenever it changes. The last is finished."""
        run = self.get(run_id)
        yield run
        while not run.finished:
            time.sleep(_FOLLOW_S)
            if (latest := self.get(run.id)) != run:
                yield (run := latest)

    def wait(self, run_id: str) -> Run:
        *_, run = self.follow(run_id)
        return run

    @writes
    def cancel(self, run_id: str) -> None:
        """Any process that shares the store may ask. A run that has ended stays as it is."""
        self._store.cancel(self._changeable(run_id))

    @writes
    def annotate(
        self, run_id: str, *, label: str | None = None, notes: str | None = None, seen: Mapping[str, str] | None = None
    ) -> None:
        self._store.annotate(self._changeable(run_id), label=label, notes=notes, seen=seen)

    @writes
    def delete(self, run_id: str) -> None:
        self._store.delete(self._changeable(run_id))

    @writes
    def add(self, run: Run, events: Iterable[Event], log: str = "") -> Run:
        """Stores a finished run whole, or not at all, and returns it analysed."""
        self._store.add([BundledRun.of(run, events, log)])
        return self._store.run(run.id)

    def _changeable(self, run_id: str) -> str:
        source, run_id = self._find(run_id)
        if source is not self._store:
            raise BadInput(f"Run {run_id} ships with the workbench and is not in your store, so it cannot be changed.")
        return run_id

    def _find(self, prefix: str) -> tuple[RunSource, str]:
        if not (prefix := prefix.strip()):
            raise BadInput("Give a run's id. `workbench list` shows them.")
        if prefix in (stored := self._store.ids(prefix)):
            return self._store, prefix
        shipped = map(recorded, (folders.DEMOS, folders.GALLERY))
        found: dict[str, RunSource] = {run_id: source for source in shipped for run_id in source.ids(prefix)}
        found.update(dict.fromkeys(stored, self._store))
        if not found:
            raise BadInput(f"There is no run {prefix!r}. `workbench list` shows the stored runs.")
        if prefix not in found and len(found) > 1:
            raise BadInput(
                f"{prefix!r} begins several runs' ids, such as {', '.join(list(found)[:3])}. Give more of it."
            )
        run_id = prefix if prefix in found else next(iter(found))
        return found[run_id], run_id
