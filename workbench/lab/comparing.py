"""What the store adds to a comparison: each GPU's calibration, and the repeats of each run."""

from collections.abc import Sequence

from workbench.analysis.calibration import floors
from workbench.analysis.comparison import Comparison, Floors, compare, with_observed_spread
from workbench.records.errors import BadInput
from workbench.records.recording import Recording
from workbench.records.run import Run
from workbench.store.source import Query, RunSource

_SEARCHED, _MOST_REPEATS = 200, 20


def compare_runs(
    runs: Sequence[Run], recordings: Sequence[Recording], store: RunSource, shipped: RunSource
) -> Comparison:
    if not runs:
        raise BadInput("Choose at least one run to compare.")
    if len(runs) > 1:
        runs = [with_observed_spread(run, _repeats(store, run, own)) for run, own in zip(runs, recordings, strict=True)]
    return compare(runs, recordings, floors_for(runs, store, shipped))


def floors_for(runs: Sequence[Run], *sources: RunSource) -> dict[str, Floors]:
    """By each GPU on which one of these runs was timed."""
    timed_on = {run.environment.gpu for run in runs if run.summary.timings}
    calibrations = {name: newest_calibration(name, *sources) for name in timed_on if name}
    return {name: floors(found[0].recording(found[1].id)) for name, found in calibrations.items() if found}


def newest_calibration(gpu_name: str | None, *sources: RunSource) -> tuple[RunSource, Run] | None:
    """Of the first source that has one."""
    query = Query(kind="calibration", status="done", gpu=gpu_name)
    return next(((source, run) for source in sources for run in source.runs(query, 1)), None)


def _repeats(store: RunSource, run: Run, recording: Recording) -> list[Run]:
    """Finished runs of the same config and source, on the same GPU and versions, newest first."""
    if not run.summary.timings:
        return []
    stored = store.runs(Query(name=run.name, gpu=run.environment.gpu), _SEARCHED)
    same = "done", run.config, run.environment.versions
    alike = [each for each in stored if (each.status, each.config, each.environment.versions) == same]
    return [each for each in alike[:_MOST_REPEATS] if store.recording(each.id).sources == recording.sources]
