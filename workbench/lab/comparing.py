"""What the store adds to a comparison: each GPU's calibration, and the repeats of each run."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from workbench.analysis.calibration import floors
from workbench.analysis.comparison import Comparison, compare, with_observed_spread
from workbench.records.errors import BadInput
from workbench.records.recording import Recording
from workbench.records.run import Run

if TYPE_CHECKING:
    from workbench.lab.lab import Lab

_SEARCHED, _MOST_REPEATS = 200, 20


def compare_runs(lab: "Lab", run_ids: Sequence[str]) -> Comparison:
    if not (runs := [lab.run(run_id) for run_id in run_ids]):
        raise BadInput("Choose at least one run to compare.")
    recordings = [lab.recording(run.id) for run in runs]
    calibrations = {name: lab.calibration(name) for name in {run.environment.gpu for run in runs} if name}
    by_gpu = {name: floors(lab.recording(run.id)) for name, run in calibrations.items() if run}
    if len(runs) > 1:
        runs = [with_observed_spread(run, _repeats(lab, run, own)) for run, own in zip(runs, recordings, strict=True)]
    return compare(runs, recordings, by_gpu)


def _repeats(lab: "Lab", run: Run, recording: Recording) -> list[Run]:
    """Finished runs of the same config and source, on the same GPU and versions, newest first."""
    if not run.summary.timings:
        return []
    stored = lab.runs(name=run.name, gpu=run.environment.gpu, limit=_SEARCHED)
    same = "done", run.config, run.environment.versions
    alike = [each for each in stored if (each.status, each.config, each.environment.versions) == same]
    return [each for each in alike[:_MOST_REPEATS] if lab.recording(each.id).sources == recording.sources]
