"""One run, whole."""

from collections.abc import Callable
from typing import Any

import msgspec

from workbench.analysis.breakdown import breakdown
from workbench.analysis.calibration import calibration
from workbench.views import words
from workbench.views.blocks import Document, Section
from workbench.views.breakdown import where_time_goes
from workbench.views.calibration import clocks
from workbench.views.details import details, notes
from workbench.views.plan import plan
from workbench.views.programs import graphs, processes
from workbench.views.steps import steps
from workbench.views.steps_json import steps_json
from workbench.views.subject import Subject
from workbench.views.timeline import timeline
from workbench.views.times import times
from workbench.views.verdict import checks, findings, limits, verdict

# In the order shown. One that gives no blocks is left out.
SECTIONS: tuple[Callable[[Subject], Section], ...] = (
    findings,
    steps,
    limits,
    notes,
    timeline,
    processes,
    graphs,
    checks,
    times,
    where_time_goes,
    plan,
    clocks,
    details,
)


def run_view(subject: Subject) -> Document:
    run = subject.run
    sections = [section for make in SECTIONS if (section := make(subject)).blocks]
    return Document(words.joined(run.name, run.label), words.facts(run, subject.shipped), verdict(run), sections)


def run_json(subject: Subject) -> dict[str, Any]:
    """What `--json` prints of one run: its summary, and the figures that take its recording."""
    run, more = subject.run, dict[str, object]()
    if run.kind == "calibration":
        more = {"calibration": calibration(subject.recording)}
    elif run.summary.timings:
        more = {"readings": subject.readings, "breakdown": breakdown(subject.recording, run.summary)}
    elif subject.profile:
        more = {"step_report": steps_json(subject.profile)}
    return {**run.to_json(), **msgspec.to_builtins(more)}
