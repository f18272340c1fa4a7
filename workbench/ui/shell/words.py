"""How a run is named and described, the same on every page."""

from collections.abc import Collection
from datetime import UTC, datetime

from workbench.records.run import Run
from workbench.records.summary import Verdict
from workbench.ui.shell.markup import Tone

_TONES: dict[Verdict | None, Tone] = {
    "sound": "good",
    "no-fault-seen": "good",
    "unsound": "bad",
    "uncapturable": "bad",
    "inconclusive": "caution",
    None: "plain",
}


def outcome(run: Run) -> tuple[str, Tone]:
    """The verdict of a run that got to its end, and the status of any other."""
    if run.status == "done":
        plain = "calibration" if run.kind == "calibration" else "no graph"
        return run.summary.verdict or plain, _TONES[run.summary.verdict]
    return run.status, "bad" if run.status == "failed" else "caution" if run.finished else "info"


def settings(run: Run, only: Collection[str] | None = None, first: Collection[str] = ()) -> str:
    """`only` names the parameters to give, and leaves out all else. `first` names those to begin with."""
    if run.config is None:
        return " ".join(run.command)
    params = sorted(run.config.params.items(), key=lambda pair: pair[0] not in first)
    parts = [f"{name}={as_typed(value)}" for name, value in params if only is None or name in only]
    if only is not None:
        return ", ".join(parts)
    mode = [f"graph={run.config.graph}"] * (run.config.graph != "capture")  # first, since a table may cut the rest off
    return ", ".join(mode + ["cold cache"] * (run.config.cache == "cold") + parts)


def as_typed(value: object) -> str:
    """As a config and `--set` have it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def measured_at(run: Run) -> datetime:
    """An imported run was measured before it was stored."""
    try:
        return datetime.fromisoformat(run.environment.recorded_at or "").astimezone(UTC)
    except ValueError:
        return run.created_at


def provenance(run: Run) -> str:
    where = f" on {run.environment.gpu}," if run.environment.gpu else ""
    return f"{'Recorded' if run.finished else 'Started'}{where} {measured_at(run):%Y-%m-%d %H:%M} UTC"


def one_line(run: Run) -> str:
    return " · ".join(filter(None, (run.name, run.label, settings(run), run.id)))


def codes(run: Run) -> str:
    return ", ".join(dict.fromkeys(finding.code for finding in run.summary.findings))


def sentence(run: Run) -> str:
    return run.summary.headline if run.status == "done" else run.error or run.stage
