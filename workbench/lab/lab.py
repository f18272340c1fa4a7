"""The Lab. The store, and with it SQLAlchemy and NumPy, loads on first use: a run's children start before it."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from workbench.catalogue import configs, experiments, folders, templates
from workbench.catalogue.experiments import Experiment
from workbench.catalogue.params import Param, is_unicode
from workbench.catalogue.settings import parse_sets
from workbench.formats.exports.kinds import EXPORT_FORMATS
from workbench.jobs import gpu
from workbench.jobs.job import Job, calibration_job, experiment_jobs, plan_job, watch_job
from workbench.jobs.output import Terminal
from workbench.jobs.runner import Runner
from workbench.lab.merging import merge
from workbench.records.config import Config
from workbench.records.errors import BadInput, NoGpu, ReadOnly
from workbench.records.events import Event
from workbench.records.run import Run

if TYPE_CHECKING:
    from workbench.analysis.comparison import Comparison
    from workbench.analysis.gallery import Twins
    from workbench.formats.bundle import BundledRun
    from workbench.lab.demos import Demos
    from workbench.lab.recorded import Recorded
    from workbench.records.recording import Recording
    from workbench.store.runs import Store

_FOLLOW_S = 0.04
_LOG_ONLY = Terminal()
_CALLERS_OWN = Terminal(stdin=0, stdout=1, stderr=2)


class Facets(NamedTuple):
    """The values by which the stored runs can be filtered."""

    names: list[str]
    verdicts: list[str]
    gpus: list[str]


class Imported(list[Run]):
    def __init__(self, runs: Iterable[Run], remarks: dict[str, str]) -> None:
        super().__init__(runs)
        self.remarks = remarks  # by id, for each run that was already here


class Lab:
    """Threads may share one. Wherever a run's id is taken, so is any start of it that names one run."""

    def __init__(
        self,
        store: str | os.PathLike[str] | None = None,
        *,
        read_only: bool = False,
        keep_ready: bool = False,
        ray: str | None = None,
        catalogue_only: bool = False,
    ):
        """With `ray`, the address of a Ray cluster's dashboard, experiments and calibrations run there.

        `catalogue_only` is for callers that a browser drives: even a stored config may have come from an upload.
        """
        self._catalogue_only = catalogue_only
        ray = ray or os.environ.get("WORKBENCH_RAY")
        self.read_only = read_only
        self.remote = bool(ray)
        self._location = os.fspath(store) if store else os.environ.get("WORKBENCH_STORE")
        self._store: Store | None = None
        self._recorded: Recorded | None = None
        self._lock = threading.Lock()
        self._runner = Runner(lambda: self.store, keep_ready=keep_ready and not read_only, ray=ray)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels the runs that this Lab started, and waits for them to end."""
        self._runner.close()
        if self._store:
            self._store.close()

    @property
    def store(self) -> Store:
        from workbench.store.runs import Store

        with self._lock:
            self._store = self._store or Store(self._location, read_only=self.read_only)
            return self._store

    @property
    def demos(self) -> Demos:
        from workbench.lab.demos import Demos

        return Demos(self)

    def gpu_problem(self) -> str | None:
        """Why GPU work cannot run here, and what to do about it."""
        return None if self.remote else gpu.gpu_problem()

    # The catalogue

    def experiments(self) -> list[Experiment]:
        return experiments.list_experiments()

    def experiment(self, name: str) -> Experiment:
        return experiments.catalogue_experiment(name)

    def in_catalogue(self, name: str) -> bool:
        return name in experiments.catalogue_paths()

    def new_experiment(self, name: str, template: str = "step") -> Experiment:
        """A copy, in the user's folder, of a template or of an experiment of the catalogue."""
        self._check_writable()
        return templates.create_experiment(name, template)

    def resolve(
        self,
        target: str | os.PathLike[str],
        *,
        sets: Iterable[str] | Mapping[str, object] = (),
        params: Mapping[str, object] | None = None,
        **settings: object,
    ) -> Config:
        """The checked config of a catalogue name, a `.py` or a `.toml`.

        `sets` holds `NAME=VALUE` texts. `settings` are a config's other keys, such as `graph`; None changes nothing.
        """
        self._check_offered(os.fspath(target))
        values = {**(params or {}), **(sets if isinstance(sets, Mapping) else parse_sets(sets))}
        overrides = {key: value for key, value in settings.items() if value is not None}
        return configs.resolve(os.fspath(target), overrides | {"params": values})

    def configs(self) -> list[str]:
        return configs.list_configs()

    def load_config(self, name: str) -> Config:
        return configs.load_config(name)

    def save_config(self, name: str, config: Config, *, overwrite: bool = False) -> Path:
        self._check_writable()
        self._check_offered(config.experiment)
        return configs.save_config(name, config, overwrite=overwrite)

    def parse_config(self, data: bytes) -> Config:
        return configs.parse_config(data)

    def dump_config(self, config: Config) -> str:
        return configs.dump_config(config)

    # Running

    def submit(self, config: Config, label: str = "", *, terminal: Terminal = _LOG_ONLY) -> list[str]:
        """Starts one run for each point of the sweep, one after another, and returns their ids at once."""
        self._check_writable()
        self._check_offered(config.experiment)
        experiment, config = configs.checked(config)
        if config.needs_gpu:
            self._require_gpu()
        elif not self.remote and not gpu.is_installed("torch"):
            raise NoGpu("Running an experiment needs torch, even on the CPU. Install it with `pip install torch`.")
        return self._start(experiment_jobs(experiment, config, label, terminal))

    def plan(self, config: Config, *, terminal: Terminal = _LOG_ONLY) -> str:
        """Starts a run that only records the transform's plan, for a sweep's first point. It needs no GPU."""
        self._check_writable()
        self._check_offered(config.experiment)
        experiment, config = configs.checked(config.points()[0].model_copy(update={"graph": "regions", "methods": ()}))
        if not self.remote and not gpu.is_installed("torch"):
            raise NoGpu("Planning runs the experiment, which needs torch. Install it with `pip install torch`.")
        return self._start([plan_job(experiment, config, terminal)])[0]

    def watch(
        self,
        script: str | os.PathLike[str],
        arguments: Sequence[str] = (),
        label: str = "",
        *,
        terminal: Terminal = _CALLERS_OWN,
    ) -> str:
        self._check_writable()
        self._check_offered(script := os.path.expanduser(script))
        experiments.parse_source(experiments.absolute(script))
        if not all(map(is_unicode, arguments)):
            raise BadInput("An argument of the script is not valid UTF-8.")
        gpu.require_gpu()
        return self._start([watch_job(script, arguments, label, terminal)])[0]

    def calibrate(self, label: str = "", *, terminal: Terminal = _LOG_ONLY) -> str:
        self._check_writable()
        self._require_gpu()
        return self._start([calibration_job(label, terminal)])[0]

    def follow(self, run_id: str) -> Iterator[Run]:
        """The run now, and again whenever it changes. The last is finished."""
        run = self.run(run_id)
        yield run
        while not run.finished:
            time.sleep(_FOLLOW_S)
            if (latest := self.run(run.id)) != run:
                yield (run := latest)

    def wait(self, run_id: str) -> Run:
        *_, run = self.follow(run_id)
        return run

    def cancel(self, run_id: str) -> None:
        """Any process that shares the store may ask. A run that has ended stays as it is."""
        self.store.cancel(self._changeable(run_id))

    def stop(self) -> None:
        """Cancels every run that this Lab started, without waiting. A signal handler may call it."""
        self._runner.stop()

    # Reading

    def run(self, run_id: str) -> Run:
        def stored() -> Run:
            source, whole_id = self._find(run_id)
            return source.run(whole_id)

        return self._runner.read(run_id, stored)

    def runs(
        self,
        *,
        name: str | None = None,
        verdict: str | None = None,
        gpu: str | None = None,
        text: str | None = None,
        sweep: str | None = None,
        kind: str | None = None,
        status: str | None = None,
        since: str | None = None,
        until: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Run]:
        """Stored runs, newest first. Each word of `text` must be in the id, name, label, notes, command or config."""
        columns = {"name": name, "verdict": verdict, "gpu": gpu, "sweep": sweep, "kind": kind, "status": status}
        found = self.store.runs(**columns, text=text, since=since, until=until, limit=limit, offset=offset)
        return [self._runner.unstored(run.id) or run for run in found]

    def count(self, **filters: str | None) -> int:
        """How many `runs` gives for the same filters."""
        return self.store.count(**filters)

    def facets(self) -> Facets:
        return Facets(*map(self.store.values, ("name", "verdict", "gpu")))

    def recorded(self, **filters: str | None) -> list[Run]:
        """The demos' runs, by the filters of `runs`."""
        from workbench.lab.recorded import matches

        return [
            run for runs in self._demos().in_folder(folders.DEMOS).values() for run in runs if matches(run, filters)
        ]

    def gallery(self) -> dict[str, Twins]:
        """The recorded faults by name, in the order of the findings that they show."""
        from workbench.analysis.gallery import in_order

        bundles = self._demos().in_folder(folders.GALLERY)
        return in_order({name: (runs, self.recording(runs[0].id).sources) for name, runs in bundles.items()})

    def is_recorded(self, run_id: str) -> bool:
        return self._find(run_id)[0] is not self.store

    def recording(self, run_id: str, known: Recording | None = None) -> Recording:
        """Given what an earlier call returned, it reads only the chunks that are new."""
        source, run_id = self._find(run_id)
        return source.recording(run_id, known)

    def log(self, run_id: str) -> str:
        source, run_id = self._find(run_id)
        return source.log(run_id)

    def compare(self, run_ids: Sequence[str]) -> Comparison:
        """The first is the baseline."""
        from workbench.lab.comparing import compare_runs

        return compare_runs(self, run_ids)

    def calibration(self, gpu_name: str | None = None) -> Run | None:
        """The newest that finished, on this kind of GPU or on any. A stored one goes before a recorded one."""
        known = [*self.runs(kind="calibration", gpu=gpu_name, limit=20), *self.recorded()]
        done = (run for run in known if run.kind == "calibration" and run.status == "done")
        return next((run for run in done if gpu_name in (None, run.environment.gpu)), None)

    # Changing, importing and exporting

    def annotate(
        self, run_id: str, *, label: str | None = None, notes: str | None = None, seen: Mapping[str, str] | None = None
    ) -> None:
        self.store.annotate(self._changeable(run_id), label=label, notes=notes, seen=seen)

    def delete(self, run_id: str) -> None:
        self.store.delete(self._changeable(run_id))

    def store_run(self, run: Run, events: Iterable[Event], log: str = "") -> Run:
        """Stores a finished run whole, or not at all, and returns it analysed."""
        from workbench.formats.bundle import BundledRun

        self._check_writable()
        self.store.add([BundledRun.of(run, events, log)])
        return self.store.run(run.id)

    def export_bundle(self, run_ids: Iterable[str]) -> bytes:
        from workbench.formats.bundle import BundledRun, write_bundle

        sources = {run_id: source for source, run_id in map(self._find, run_ids)}
        if not sources:
            raise BadInput("Choose at least one run to export.")
        return write_bundle(BundledRun(each.run(key), each.chunks(key), each.log(key)) for key, each in sources.items())

    def import_bundle(self, source: bytes | str | os.PathLike[str]) -> Imported:
        """Runs keep their ids, so a second import adds nothing."""
        from workbench.formats.bundle import read_bundle

        self._check_writable()
        source = source if isinstance(source, bytes) else Path(source)
        return self._take_in(source, read_bundle(source))

    def import_file(self, source: bytes | str | os.PathLike[str], name: str = "upload") -> Imported:
        """A trace or a bundle, by its path or as bytes with a `name`. A second import adds nothing."""
        from workbench.formats.importing import read_file

        self._check_writable()
        if not isinstance(source, bytes):
            source, name = experiments.absolute(os.fspath(source)), os.fspath(source)
        return self._take_in(source, read_file(source, name))

    def _take_in(self, source: bytes | Path, items: Sequence[BundledRun]) -> Imported:
        known = [item.run for item in items if item.run.id in self.store.ids(item.run.id)]
        self.demos.store_imported(source, items)
        remarks = {}
        for arrived in known:
            label, notes, remarks[arrived.id] = merge(stored := self.store.run(arrived.id), arrived)
            self.store.annotate(
                stored.id, label=label, notes=notes, seen={"label": stored.label, "notes": stored.notes}
            )
        return Imported([self.store.run(item.run.id) for item in items], remarks)

    def export_format(self, name: str) -> str:
        return str(Param("the format", str, None, tuple(EXPORT_FORMATS)).coerce(name))

    def export(self, run_ids: Iterable[str], kind: str) -> bytes:
        from workbench.formats.exporting import write_export
        from workbench.formats.exports.subject import Subject

        kind, ids = self.export_format(kind), dict.fromkeys(self._find(run_id)[1] for run_id in run_ids)
        if kind == "bundle" or not ids:
            return self.export_bundle(ids)
        return write_export([Subject(self.run(key), self.recording(key), self.log(key)) for key in ids], kind)

    def _start(self, jobs: Sequence[Job]) -> list[str]:
        self._runner.start(jobs)
        return [job.run.id for job in jobs]

    def _check_offered(self, name: str) -> None:
        if self._catalogue_only and not self.in_catalogue(name):
            raise BadInput(f"{name} is not in the catalogue. Run it from a terminal, with `workbench run`.")

    def _require_gpu(self) -> None:
        if not self.remote:  # else the worker checks its own
            gpu.require_gpu()

    def _check_writable(self) -> None:
        if self.read_only:
            raise ReadOnly

    def _changeable(self, run_id: str) -> str:
        self._check_writable()
        source, run_id = self._find(run_id)
        if source is not self.store:
            raise BadInput(f"Run {run_id} is a recorded demo, which cannot be changed.")
        return run_id

    def _demos(self) -> Recorded:
        from workbench.lab.recorded import Recorded

        with self._lock:
            self._recorded = self._recorded or Recorded(folders.DEMOS, folders.GALLERY)
            return self._recorded

    def _find(self, prefix: str) -> tuple[Store | Recorded, str]:
        if not (prefix := prefix.strip()):
            raise BadInput("Give a run's id. `workbench list` shows them.")
        if prefix in (stored := self.store.ids(prefix)):
            return self.store, prefix
        found: dict[str, Store | Recorded] = dict.fromkeys(self._demos().ids(prefix), self._demos())
        found.update(dict.fromkeys(stored, self.store))
        if not found:
            raise BadInput(f"There is no run {prefix!r}. `workbench list` shows the stored runs.")
        if prefix not in found and len(found) > 1:
            raise BadInput(
                f"{prefix!r} begins several runs' ids, such as {', '.join(list(found)[:3])}. Give more of it."
            )
        run_id = prefix if prefix in found else next(iter(found))
        return found[run_id], run_id
