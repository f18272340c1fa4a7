"""CSV: one long table, whose `record` column says what each row is."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

import msgspec

from workbench.analysis.accounting import Role, account
from workbench.analysis.calibration import calibration
from workbench.analysis.names import shorten
from workbench.analysis.timeline.captions import op_name
from workbench.records.tables import OpKind
from workbench.records.text import printable_line
from workbench.views import words
from workbench.views.subject import Subject

COLUMNS = (
    *("run", "experiment", "settings", "gpu", "verdict", "record", "name", "kind", "message", "source"),
    *("replays", "in_graph", "prologue", "dropped"),
    *("mode", "method", "median_us", "low_us", "high_us", "p25_us", "p75_us", "count", "trusted"),
    *("role", "device", "stream", "start_us", "duration_us", "spin_us"),
    *("with_copies_us", "speedup", "speedup_with_copies", "mostly_floor"),
    *("process", "step", "operator", "module", "busy_us", "outside_graphs_us", "idle_us", "graphed_us"),
)
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_Row = dict[str, object]


def write_csv(subjects: Iterable[Subject]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, extrasaction="ignore")
    writer.writeheader()
    for subject in subjects:
        run = subject.run
        shared = {"run": run.id, "experiment": run.name, "settings": words.settings(run), "gpu": run.environment.gpu}
        shared["verdict"] = run.summary.verdict
        writer.writerows({key: _cell(value) for key, value in (shared | row).items()} for row in _rows(subject))
    return text.getvalue().encode(errors="replace")


def _cell(value: object) -> object:
    """A spreadsheet runs a cell that begins like a formula. After an apostrophe it is text."""
    if isinstance(value, str):
        value = printable_line(value)
        return f"'{value}" if _FORMULA.match(value) else value
    return str(value).lower() if isinstance(value, bool) else value


def _rows(subject: Subject) -> Iterator[_Row]:
    run, summary = subject.run, subject.run.summary
    about = {"record": "run", "name": run.label, "kind": run.status, "message": run.error or summary.headline}
    yield about | msgspec.structs.asdict(summary.launches)
    for finding in summary.findings:
        source = finding.file and f"{finding.file}:{finding.line}"
        yield {
            "record": "finding",
            "name": finding.code,
            "kind": finding.severity,
            "message": finding.message,
            "source": source,
        }
    for reading in subject.readings:
        yield {"record": "timing", **msgspec.structs.asdict(reading), **msgspec.structs.asdict(reading.timing)}
    for point in (point for row in calibration(subject.recording) for point in row.points):
        yield {"record": "timing", "spin_us": point.spin_us, **msgspec.structs.asdict(point.timing)}
    if summary.steps and summary.verdict != "unsound":
        yield {"record": "steps", "name": summary.steps.found_by, **msgspec.structs.asdict(summary.steps)}
    yield from _operations(subject)


def _operations(subject: Subject) -> Iterator[_Row]:
    recording, ops = subject.recording, subject.recording.ops
    columns = (
        *(ops[name] for name in ("name", "kind", "site", "device", "stream")),
        (ops["start_ns"] - ops["start_ns"][:1]) / 1000,
        (ops["end_ns"] - ops["start_ns"]) / 1000,
        account(recording).op_role,
        *(ops[name] for name in ("process", "operator", "module")),
        subject.profile.step_numbers(),
    )
    for name, kind, site, device, stream, start_us, duration_us, role, process, operator, module, step in zip(
        *(c.tolist() for c in columns), strict=True
    ):
        yield {
            "record": "operation",
            "name": shorten(op_name(recording, name, kind)),
            "kind": OpKind(kind).name.lower(),
            "source": subject.source_of(site),
            "role": Role(role).name.lower(),
            "device": device,
            "stream": stream,
            "start_us": start_us,
            "duration_us": duration_us,
            "process": process,
            "step": step or None,
            "operator": recording.names[operator],
            "module": recording.names[module],
        }
