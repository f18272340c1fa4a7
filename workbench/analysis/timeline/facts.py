"""All that is known of one selected operation, host call or range."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from workbench.analysis.accounting import Role
from workbench.analysis.names import full_name, shorten
from workbench.analysis.timeline.bars import PAINTS, Paint
from workbench.analysis.timeline.captions import op_name
from workbench.analysis.timeline.focus import picked_row
from workbench.analysis.timeline.place import Pick
from workbench.analysis.timeline.views import Timeline
from workbench.analysis.words import count, microseconds
from workbench.records.events import InstalledLines, Intent
from workbench.records.recording import Recording
from workbench.records.tables import RangeKind

_AROUND = 1  # source lines on each side


@dataclass(frozen=True)
class Facts:
    title: str
    paint: Paint
    full_name: str
    values: dict[str, str]
    line: int = 0
    excerpt: tuple[tuple[int, str], ...] = ()


def facts(timeline: Timeline, pick: Pick) -> Facts:
    recording, row = timeline.recording, picked_row(timeline.recording, pick)
    values = {"Duration": _length(row)}
    if pick.kind == "range":
        name = recording.names[row["name"]] or RangeKind(row["kind"]).name.lower()
        return Facts(name, Paint.OTHER, name, values | {"Thread": str(row["thread"])} | _caused(timeline, pick))
    if pick.kind == "call":
        title, symbol = recording.names[row["name"]], recording.names[row["kernel"]]
        values |= {"Thread": str(row["thread"])} | _caused(timeline, pick)
        values |= {"Result": f"CUDA error {row['result']}"} if row["result"] else {}
    else:
        symbol = op_name(recording, row["name"], row["kind"])
        title = shorten(symbol)
        values |= _shape(row) | _launch(timeline, pick.row)
    if pick.kind == "missing":
        values["Duration"] = f"It did not run here; {_length(row)} during capture"
    source, line, excerpt = _source(recording, int(row["site"])) or (_installed_line(timeline, pick), 0, ())
    paint = Paint.MISSING if pick.kind == "missing" else PAINTS[timeline.bar(pick)["paint"]]
    return Facts(title, paint, full_name(symbol) or title, values | {"Source": source}, line, excerpt)


def _length(row: Any) -> str:
    return microseconds(max(int(row["end_ns"] - row["start_ns"]), 0) / 1e3)


def _shape(op: Any) -> dict[str, str]:
    values = {"Stream": f"{op['stream']} on GPU {op['device']}"}
    values |= {name.title(): " × ".join(map(str, op[name].tolist())) for name in ("grid", "block") if op[name].any()}
    return values | ({"Size": count(int(op["bytes"]), "byte")} if op["bytes"] else {})


def _launch(timeline: Timeline, row: int) -> dict[str, str]:
    recording, accounting = timeline.recording, timeline.accounting
    if accounting.op_call[row] < 0:
        return {"Launch": "Not in the recording"}
    op, call = recording.ops[row], recording.calls[accounting.op_call[row]]
    waited = microseconds(int(op["start_ns"] - call["start_ns"]) / 1e3)
    values = {"Launch": f"{recording.names[call['name']]}, {waited} earlier"}
    return values | ({"Node": f"{op['node']:,} of graph {call['graph']}"} if op["node"] else {})


def _caused(timeline: Timeline, pick: Pick) -> dict[str, str]:
    ops, lit = timeline.recording.ops, timeline.focus(pick)
    if lit is None or not lit.ops.any():
        return {"Caused": "No GPU work in the recording"}
    total = microseconds(int((ops["end_ns"][lit.ops] - ops["start_ns"][lit.ops]).sum()) / 1e3)
    later = pick.kind == "call" and timeline.accounting.call_role[pick.row] == Role.CAPTURED
    return {"Caused": f"{count(int(lit.ops.sum()), 'GPU operation')}{' in replays' * bool(later)}, {total} in all"}


def _source(recording: Recording, site_id: int) -> tuple[str, int, tuple[tuple[int, str], ...]] | None:
    site = recording.sites.get(site_id)
    if site is None:
        return None
    lines = list(enumerate(recording.sources.get(site.file, "").split("\n"), 1))
    excerpt = lines[max(site.line - 1 - _AROUND, 0) : site.line + _AROUND] if site.file in recording.sources else []
    where = f"{PurePath(site.file).name}:{site.line}" + f", in {site.function}" * bool(site.function)
    return where, site.line, tuple(excerpt)


def _installed_line(timeline: Timeline, pick: Pick) -> str:
    """A replayed kernel has the line of the launch that was captured, which is in its family."""
    recording, lit = timeline.recording, timeline.focus(pick)
    launches = set(recording.calls["correlation"][lit.calls].tolist()) if lit else set()
    for lines in recording.all(InstalledLines):
        for line, correlations in lines.calls.items():
            if launches.intersection(correlations):
                return line
    if (intent := recording.last(Intent)) and intent.kind == "import":
        return "Not in the trace. torch.profiler records it with with_stack=True"
    return "No line of your code was on the stack"
