"""How a run is named and described, the same in every face."""

import shlex
from collections.abc import Collection
from datetime import UTC, datetime

from workbench.records.run import Run
from workbench.records.summary import Verdict
from workbench.views.blocks import Tag, Tone

VERDICT_TONES: dict[Verdict | None, Tone] = {
    "sound": "good",
    "no-fault-seen": "good",
    "unsound": "bad",
    "uncapturable": "bad",
    "inconclusive": "caution",
    None: "plain",
}


def outcome(run: Run) -> Tag:
    """The verdict of a run that got to its end, and the status of any other."""
    if run.status == "done":
        plain = "calibration" if run.kind == "calibration" else "no graph"
        return Tag(run.summary.verdict or plain, VERDICT_TONES[run.summary.verdict])
    return Tag(run.status, "bad" if run.status == "failed" else "caution" if run.finished else "info")


def settings(run: Run, only: Collection[str] | None = None, first: Collection[str] = (), *, brief: bool = False) -> str:
    """`only` names the parameters to give, and `first` those to begin with. `brief` leaves out the usual mode."""
    if run.config is None:
        return shlex.join(run.command)
    params = sorted(run.config.params.items(), key=lambda pair: pair[0] not in first)
    parts = [f"{name}={as_typed(value)}" for name, value in params if only is None or name in only]
    if only is not None:
        return ", ".join(parts)
    mode = [] if brief and run.config.graph == "capture" else [f"graph={run.config.graph}"]
    return ", ".join(mode + ["cache=cold"] * (run.config.cache == "cold") + parts)


def joined(*parts: object) -> str:
    return " · ".join(str(part) for part in parts if part)


def facts(run: Run, shipped: bool = False) -> str:
    return joined(provenance(run), settings(run), f"run {run.id}", "ships with the workbench" * shipped)


def mode_name(mode: str) -> str:
    return "graph" if mode == "capture" else mode


def times(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio >= 0.1 else f"{ratio:.2g}×"


def language_of(path: str) -> str:
    return "cpp" if path.endswith((".cu", ".cuh", ".c", ".cc", ".cpp", ".h", ".hpp")) else "python"


def as_typed(value: object) -> str:
    """As a config and `--set` have it."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def measured_at(run: Run) -> datetime:
    """An imported run was measured before it was stored."""
    try:
        return datetime.fromisoformat(run.environment.recorded_at or "").astimezone(UTC)
    except (ValueError, OverflowError):
        return run.created_at


def provenance(run: Run) -> str:
    if run.kind == "import" and not run.environment.recorded_at:
        where = f"Recorded on {run.environment.gpu}, imported" if run.environment.gpu else "Imported"
        return f"{where} {run.created_at:%Y-%m-%d %H:%M} UTC"
    verb = "Recorded" if run.finished else "Started"
    where = f" on {run.environment.gpu}," if run.environment.gpu else ""
    return f"{verb}{where} {measured_at(run):%Y-%m-%d %H:%M} UTC"


def one_line(run: Run) -> str:
    return joined(run.name, run.label, settings(run, brief=True), run.id)


def codes(run: Run) -> str:
    return ", ".join(dict.fromkeys(finding.code for finding in run.summary.findings))


def first_code(run: Run) -> str:
    first, *others = codes(run).split(", ")
    return first + f" +{len(others)}" * bool(others)


def sentence(run: Run) -> str:
    return run.summary.headline if run.status == "done" else run.error or run.stage
