"""A Chrome trace in torch.profiler's layout, which Perfetto draws, with each finding as a marker."""

import heapq
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from workbench.analysis.accounting import Role, account
from workbench.analysis.names import demangle
from workbench.formats.traces.own import RANGE_KINDS, Extras
from workbench.records.errors import BadInput
from workbench.records.events import Limit, StepRange, Stray, TraceEnd, Window
from workbench.records.summary import Finding
from workbench.records.tables import CallKind, OpKind, Table
from workbench.views.subject import Subject

_Event = dict[str, Any]
_FINDINGS, _HOST, _FIRST_GPU = 1, 2, 10  # process ids, in the order shown
_OP_CATEGORIES = ("kernel", "gpu_memcpy", "gpu_memset", "gpu_graph")  # by OpKind
_RANGE_CATEGORIES = {int(kind): category for category, kind in RANGE_KINDS.items()}


def write_chrome(subject: Subject) -> bytes:
    run, recording = subject.run, subject.recording
    if not (len(recording.ops) or len(recording.calls)):
        raise BadInput(f"Run {run.id} traced no GPU work, so it has no timeline. Export it as html or csv.")
    writer = _Writer(subject)
    facts: list[Any] = [*_limits(subject), *recording.all(Stray), *recording.all(TraceEnd), *recording.all(StepRange)]
    facts += [
        Window(w.start_ns - writer.origin_ns, w.end_ns - writer.origin_ns, w.process) for w in recording.all(Window)
    ]
    sources = {stray.site: subject.source_of(stray.site) for stray in recording.all(Stray) if stray.site}
    head = {"displayTimeUnit": "ns", "workbench": Extras(run.environment, facts, recording.processes, sources)}
    events = b",\n".join(map(msgspec.json.encode, writer.events()))
    return b'%b,\n"traceEvents":[\n%b\n]}\n' % (msgspec.json.encode(head)[:-1], events)


def _limits(subject: Subject) -> list[Limit]:
    """A fault that only the replay check saw is not in the timeline, and must not turn into a pass on import."""
    run, limits = subject.run, subject.recording.all(Limit)
    if run.status == "done" and run.summary.verdict in ("sound", "no-fault-seen", None):
        return limits
    outcome = run.summary.verdict if run.status == "done" else run.status
    return [*limits, Limit(f"This trace was exported from a run that was {outcome}. {run.summary.headline}", True)]


class _Writer:
    def __init__(self, subject: Subject) -> None:
        self._subject, self._recording = subject, subject.recording
        self._accounting = account(subject.recording)
        tables = self._recording.ops, self._recording.calls, self._recording.ranges
        self.origin_ns = min(int(table["start_ns"].min()) for table in tables if len(table))
        self._tracks: dict[tuple[int, str], int] = {}
        self._lanes: dict[tuple[int, int], list[tuple[int, int]]] = {}

    def events(self) -> Iterator[_Event]:
        yield from self._ranges()
        yield from self._calls()
        yield from self._ops()
        yield from map(self._finding, self._subject.run.summary.findings)
        for pid in sorted({pid for pid, _ in self._tracks}):
            name = {_FINDINGS: "Findings", _HOST: "Host"}.get(pid, f"GPU {pid - _FIRST_GPU}")
            yield {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}}
            yield {"ph": "M", "name": "process_sort_index", "pid": pid, "tid": 0, "args": {"sort_index": pid}}
        for (pid, name), tid in self._tracks.items():
            yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}

    def _at(self, pid: int, track: str, time_ns: int) -> _Event:
        """Perfetto's ids are 32 bits, and it takes a thread whose id is a process's for that process's main one."""
        tid = self._tracks.setdefault((pid, track), 100_000 + len(self._tracks))
        return {"pid": pid, "tid": tid, "ts": (time_ns - self.origin_ns) / 1000}

    def _slice(self, category: str, name: str, pid: int, track: str, row: _Event, **args: object) -> _Event:
        place, length_us = self._at(pid, track, row["start_ns"]), (row["end_ns"] - row["start_ns"]) / 1000
        given = {key: value for key, value in args.items() if value or key in ("device", "stream")}
        return {"ph": "X", "cat": category, "name": name, **place, "dur": length_us, "args": given}

    def _ranges(self) -> Iterator[_Event]:
        for row in _rows(self._recording.ranges):
            name, track = self._recording.names[row["name"]], f"thread {row['thread']}"
            yield self._slice(
                _RANGE_CATEGORIES.get(row["kind"], "user_annotation"), name, _HOST, track, row, process=row["process"]
            )

    def _calls(self) -> Iterator[_Event]:
        names, roles = self._recording.names, self._accounting.call_role.tolist()
        for row, role in zip(_rows(self._recording.calls), roles, strict=True):
            name, kind = names[row["name"]], CallKind(row["kind"])
            yield self._slice(
                "cuda_runtime" if name.startswith("cuda") else "cuda_driver",
                name,
                _HOST,
                f"thread {row['thread']}",
                row,
                correlation=row["correlation"],
                kind=kind.name.lower(),
                role=role and Role(role).name.lower(),
                graph=row["graph"],
                prologue=row["prologue"],
                error=row["result"],
                launches=demangle(names[row["kernel"]]),
                **{key: names[row[key]] for key in ("operator", "module")},
                source=self._subject.source_of(row["site"]),
            )

    def _ops(self) -> Iterator[_Event]:
        accounting, linked = self._accounting, {-1}
        beside = accounting.op_role.tolist(), accounting.op_call.tolist()
        for row, role, call in zip(_rows(self._recording.ops), *beside, strict=True):
            event = self._slice(
                _OP_CATEGORIES[row["kind"]],
                demangle(self._recording.names[row["name"]]) or OpKind(row["kind"]).name.lower(),
                _FIRST_GPU + row["device"],
                self._lane(row),
                row,
                **{key: row[key] for key in ("correlation", "device", "stream", "bytes", "in_graph")},
                **{key: any(row[key]) and row[key] for key in ("grid", "block")},
                role=Role(role).name.lower(),
                **{key: self._recording.names[row[key]] for key in ("operator", "module")},
                source=self._subject.source_of(row["site"]),
            )
            yield event
            if call not in linked:
                linked.add(call)
                yield from self._arrow(call, event)

    def _lane(self, op: _Event) -> str:
        """Branches of a graph overlap within one stream, and Perfetto drops a slice that does not nest."""
        lanes = self._lanes.setdefault((op["device"], op["stream"]), [])
        lane = heapq.heappop(lanes)[1] if lanes and lanes[0][0] <= op["start_ns"] else len(lanes)
        heapq.heappush(lanes, (op["end_ns"], lane))
        return f"stream {op['stream']}" + f", branch {lane + 1}" * bool(lane)

    def _arrow(self, call: int, op: _Event) -> Iterator[_Event]:
        calls = self._recording.calls
        flow = {"cat": "ac2g", "name": "ac2g", "id": call + 1}
        yield {"ph": "s", **flow, **self._at(_HOST, f"thread {calls['thread'][call]}", int(calls["start_ns"][call]))}
        yield {"ph": "f", "bp": "e", **flow, **{key: op[key] for key in ("pid", "tid", "ts")}}

    def _finding(self, finding: Finding) -> _Event:
        """One that has no time of its own is marked at the first replay, which is what it is about."""
        replays_ns = self._recording.calls["start_ns"][self._accounting.replays[:1]]
        at_ns = int(np.append(replays_ns, self.origin_ns)[0]) if finding.at_ns is None else finding.at_ns
        source = {"source": f"{finding.file}:{finding.line}"} if finding.file else {}
        args = {"severity": finding.severity, "message": finding.message, "fix": finding.fix, **source}
        place = self._at(_FINDINGS, f"{finding.severity}s", at_ns)
        return {"ph": "i", "s": "t", "cat": "finding", "name": finding.code, **place, "args": args}


def _rows(table: Table) -> Iterator[_Event]:
    names = table.dtype.names or ()
    for start in range(0, len(table), 65536):
        columns = [table[name][start : start + 65536].tolist() for name in names]
        yield from (dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True))
