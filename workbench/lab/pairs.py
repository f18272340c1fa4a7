"""Before and after: the earlier run that a run is best set beside."""

from workbench.lab.runs import Runs
from workbench.records.run import Run

_SEARCHED = 100


def earlier_run(runs: Runs, run: Run) -> Run | None:
    """The last of its experiment with the same parameters, or else with any. A sweep's points have each other."""
    if run.config is None or run.sweep or runs.is_recorded(run.id):
        return None
    stored = runs.find(name=run.name, status="done", until=run.created_at.isoformat(), limit=_SEARCHED)
    earlier = [each for each in stored if each.summary.verdict or each.summary.timings]
    alike = [each for each in earlier if each.config and each.config.params == run.config.params]
    return next(iter(alike or earlier), None)


def toggled(before: Run, after: Run) -> bool:
    return is_captured(before) != is_captured(after)


def is_captured(run: Run) -> bool:
    return run.config is not None and run.config.graph != "off"
