"""What the command line does, for a notebook: runs in child processes, kept in the store."""

import functools
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import pandas as pd

from workbench.analysis.comparison import KernelChange
from workbench.api.results import Result, frame
from workbench.api.steps import compared_frames
from workbench.catalogue.experiments import absolute
from workbench.files import save
from workbench.formats.exports.kinds import format_by_suffix
from workbench.formats.rendering.terminal import as_text, render_document
from workbench.lab import Lab
from workbench.records.config import Config
from workbench.records.errors import BadInput
from workbench.records.run import Run
from workbench.records.text import printable
from workbench.views.blocks import Document
from workbench.views.comparison import SideBySide, comparison_view
from workbench.views.subject import Subject

_Path = str | os.PathLike[str]
Runs = str | Result | Iterable[str | Result]
_FILTERS = ("name", "verdict", "finding", "status", "kind", "gpu", "text", "sweep", "since", "until", "limit", "offset")
_RUN_COLUMNS = ("id", "created_at", "name", "status", "verdict", "graph", "params", "gpu", "label", "sweep", "headline")


def run(
    target: str | os.PathLike[str], params: Mapping[str, object] | None = None, *, label: str = "", **settings: Any
) -> Result | list[Result]:
    """Runs a catalogue name, a `.py` or a `.toml`, and waits. A sweep gives a list.

    Keywords are a config's keys, such as `graph="off"` or `sweep={"rows": [64, 128]}`, or else parameters of `build`.
    """
    params = {**(params or {}), **{key: settings.pop(key) for key in settings.keys() - Config.model_fields.keys()}}
    with Lab() as lab:
        if program := lab.catalogue.named_program(target):
            if params or settings:
                raise BadInput(f"{target} names a plain program, which takes no parameters or settings.")
            return _result(lab.runs.wait(lab.jobs.submit_program(program, label)))
        config = lab.catalogue.resolve(target, params=params, **settings)
        results = [_result(lab.runs.wait(run_id)) for run_id in lab.jobs.submit(config, label)]
    if not config.sweep and results[0].run.bad_input:
        raise BadInput(results[0].run.error)
    return results if config.sweep else results[0]


def show(run_id: str, *, step: str = "") -> Result:
    """A stored or recorded run, by its id or the start of it. `step` names the range that is one step."""
    with Lab() as lab:
        if step:
            subject = lab.runs.by_step(run_id, step)
            return Result(subject.run, lambda: subject)
        return _result(lab.runs.get(run_id))


def import_file(
    path: _Path | Iterable[_Path], *more: _Path, step: str = "", store: _Path | None = None
) -> Result | list[Result]:
    """Stores and analyses traces, or a folder of them, as one run; or a bundle, of whose runs several give a list."""
    with Lab(store) as lab:
        imported = lab.exchange.import_files([*([path] if isinstance(path, str | os.PathLike) else path), *more], step)
    for remark in imported.remarks.values():
        print(printable(remark), file=sys.stderr)
    results = [_result(each, store) for each in imported]
    return results[0] if len(results) == 1 else results


def export(
    results: Runs,
    path: str | os.PathLike[str] | None = None,
    *,
    format: str | None = None,
    store: str | os.PathLike[str] | None = None,
) -> bytes:
    """Stored runs as a file's content, which is also written to `path`. With no `format`, its suffix tells."""
    with Lab(store) as lab:
        data = lab.exchange.export(_ids([results]), format or format_by_suffix(os.fspath(path or ""), "format="))
    if path is not None:
        save(absolute(os.fspath(path)), data)
    return data


def runs(*, recorded: bool = False, **filters: Any) -> pd.DataFrame:
    """Stored runs, newest first, by filters such as `name`, `verdict`, `finding` and `text`; or the recorded demos."""
    if unknown := set(filters) - set(_FILTERS):
        raise BadInput(f"Runs cannot be filtered by {', '.join(sorted(unknown))}. Use {', '.join(_FILTERS)}.")
    with Lab() as lab:
        found = (lab.runs.recorded if recorded else lab.runs.find)(**filters)
    return pd.DataFrame([_row(each) for each in found], columns=list(_RUN_COLUMNS))


@dataclass(frozen=True, repr=False)
class Compared:
    """`timings` has a row for each run, mode and method, with its ratio to the baseline.

    For traces and watched runs, `steps` has a row for each run and kind of step, and `changes` one for each kernel and
    operator, the largest change first.
    """

    timings: pd.DataFrame
    settings: pd.DataFrame
    kernels: pd.DataFrame
    warnings: list[str]
    steps: pd.DataFrame
    changes: pd.DataFrame
    _view: Document

    def __repr__(self) -> str:
        return as_text(render_document(self._view))

    def _repr_html_(self) -> str:
        from workbench.api.display import as_html  # with Altair, which takes a second to import

        return as_html(self._view)


def compare(*results: Runs, step: str = "") -> Compared:
    """Stored runs side by side. The first is the baseline."""
    with Lab() as lab:
        comparison = lab.runs.compare(ids := _ids(results), step)
        view = comparison_view(SideBySide([lab.runs.by_step(each, step).run for each in ids], comparison))
    rows = []
    for reading in comparison.readings:
        fields, ratio = msgspec.structs.asdict(reading), reading.against_baseline
        del fields["timing"], fields["against_baseline"]
        against = ratio and (ratio.value, ratio.low, ratio.high, ratio.outcome)
        ratios = dict(zip(("ratio", "ratio_low", "ratio_high", "outcome"), against or (None,) * 4, strict=True))
        rows.append({"run": reading.run} | msgspec.structs.asdict(reading.timing) | fields | ratios)
    settings = pd.DataFrame(comparison.settings, index=comparison.runs).T
    return Compared(
        pd.DataFrame(rows),
        settings,
        frame(comparison.kernels, KernelChange),
        comparison.warnings,
        *compared_frames(comparison),
        view,
    )


def _ids(results: Iterable[Runs]) -> list[str]:
    flat = [each for given in results for each in ([given] if isinstance(given, str | Result) else given)]
    return [each.id if isinstance(each, Result) else each for each in flat]


def _result(found: Run, store: str | os.PathLike[str] | None = None) -> Result:
    store = store or os.environ.get("WORKBENCH_STORE")

    @functools.cache
    def load() -> Subject:
        with Lab(store) as lab:
            return lab.runs.subject(found)

    return Result(found, load)


def _row(each: Run) -> tuple[object, ...]:
    graph, params = (each.config.graph, each.config.params) if each.config else (None, {})
    head = each.id, each.created_at, each.name, each.status, each.summary.verdict
    return *head, graph, params, each.environment.gpu, each.label, each.sweep, each.summary.headline
