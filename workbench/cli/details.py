"""What a finished run shows beyond its summary, which takes its recording."""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from workbench.analysis.breakdown import breakdown
from workbench.analysis.calibration import calibration
from workbench.cli.timing_report import breakdown_report, calibration_report
from workbench.lab import Lab
from workbench.records.run import Run


def detailed_json(lab: Lab, run: Run) -> dict[str, Any]:
    return run.to_json() | _details(lab, run)


def detailed_report(lab: Lab, run: Run) -> Iterator[RenderableType]:
    details = _details(lab, run)
    if details.get("calibration"):
        yield from calibration_report(details["calibration"])
    if "breakdown" in details:
        yield from breakdown_report(details["breakdown"])


def _details(lab: Lab, run: Run) -> dict[str, Any]:
    if run.kind == "calibration":
        return {"calibration": calibration(lab.runs.recording(run.id))}
    return {"breakdown": breakdown(lab.runs.recording(run.id), run.summary)} if run.summary.timings else {}
