"""Several traces as one: the ranks of a job on one clock, or the files that one process wrote at different times."""

import itertools
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from workbench.analysis.steps.arrays import rows
from workbench.analysis.steps.work import is_collective
from workbench.analysis.words import microseconds, process_name
from workbench.formats.traces.trace import Column, Trace, joined
from workbench.records.events import Environment, Event, Limit, Process, Site, Stray, TraceEnd, Window
from workbench.records.recording import Names
from workbench.records.tables import CALLS, OPS, PROCESS_SHIFT, RANGES, CallKind, OpKind, Table

_ID_MASK = (1 << PROCESS_SHIFT) - 1
_THREAD_SHIFT = 52  # above the bits of a thread's id, which ranks on different machines may share
_LEAST_SKEW_NS = 50_000


def merged(traces: Sequence[Trace]) -> Trace:
    """The order of the files does not matter."""
    if len(traces) == 1:
        return traces[0]
    first_ns = min(trace.origin_ns for trace in traces)
    for trace in traces:
        _shift(trace, trace.origin_ns - first_ns)
    traces = sorted(traces, key=lambda trace: (_rank(trace), *_span(trace)))
    groups = _by_process(traces)
    facts: list[Event] = list(_align(groups))
    names, sites, processes = Names(), dict[tuple[str, int, str], Site](), list[Process]()
    for group in groups:
        last_id = 0
        for trace in group:
            facts += _renumbered(trace, len(processes), last_id, names, sites)
            last_id = int(max((table["correlation"] & _ID_MASK).max(initial=0) for table in (trace.ops, trace.calls)))
            facts += [Window(*_span(trace), len(processes))] * (len(group) > 1)
        main = max(group, key=lambda trace: len(trace.ops))
        processes += [msgspec.structs.replace(each, number=len(processes) + each.number) for each in main.processes]
    ends = [fact for fact in facts if isinstance(fact, TraceEnd)]
    facts = [fact for fact in facts if not isinstance(fact, TraceEnd)]
    facts += [_total(ends)] if ends else []
    tables = (joined([getattr(each, key) for each in traces], dtype) for key, dtype in _TABLES.items())
    ops, calls, ranges = (rows(table, np.argsort(table["start_ns"], kind="stable")) for table in tables)
    result = Trace(names, ops, calls, ranges, _environment(traces), traces[0].how_to_record, [*sites.values(), *facts])
    result.processes, result.has_stacks = processes, any(trace.has_stacks for trace in traces)
    result.graphs_replayed = sum(max(trace.graphs_replayed for trace in group) for group in groups)
    return result


_TABLES = {"ops": OPS, "calls": CALLS, "ranges": RANGES}


def _tables(trace: Trace) -> list[Table]:
    return [getattr(trace, key) for key in _TABLES]


def _span(trace: Trace) -> tuple[int, int]:
    filled = [table for table in _tables(trace) if len(table)]
    return (
        min((int(table["start_ns"].min()) for table in filled), default=0),
        max((int(table["end_ns"].max()) for table in filled), default=0),
    )


def _shift(trace: Trace, by_ns: int) -> None:
    for table, edge in itertools.product(_tables(trace), ("start_ns", "end_ns")):
        table[edge] += by_ns


def _rank(trace: Trace) -> int:
    return min((each.rank for each in trace.processes if each.rank is not None), default=-1)


def _has(trace: Trace, kind: CallKind) -> bool:
    return bool((trace.calls["kind"] == kind).any())


def _by_process(traces: Sequence[Trace]) -> list[list[Trace]]:
    groups: list[list[Trace]] = []
    for trace in traces:
        own = next((group for group in reversed(groups) if _continues(group, trace)), None)
        own.append(trace) if own else groups.append([trace])
    return groups


def _continues(group: list[Trace], trace: Trace) -> bool:
    """A later file of the same process. So is a file of replays alone, beside captures alone from another start of the
    same rank: whether they are the same graphs is judged by their kernels."""
    last = group[-1]
    if len(trace.processes) != 1 or len(last.processes) != 1 or _span(trace)[0] < _span(last)[1]:
        return False
    ours, theirs = trace.processes[0], last.processes[0]
    if ours.rank != theirs.rank and None not in (ours.rank, theirs.rank):
        return False
    parts = {(_has(each, CallKind.BEGIN_CAPTURE), _has(each, CallKind.GRAPH_LAUNCH)) for each in (last, trace)}
    return ours.pid == theirs.pid or parts == {(True, False), (False, True)}


def _align(groups: list[list[Trace]]) -> Iterable[Limit]:
    """A collective ends on all its ranks at once, so a steady difference there is that of their machines' clocks."""
    ends = [_collective_ends(group) for group in groups]
    for group, (names, ends_ns) in list(zip(groups, ends, strict=True))[1:]:
        if len(names) >= 3 and names == ends[0][0]:
            skew_ns = int(np.median(differences := ends[0][1] - ends_ns))
            if abs(skew_ns) > max(_LEAST_SKEW_NS, 10 * np.median(np.abs(differences - skew_ns))):
                for trace in group:
                    _shift(trace, skew_ns)
                yield Limit(
                    f"The clock of {process_name(group[0].processes[0])} was moved by {microseconds(skew_ns / 1000)}, "
                    f"so that its collectives end with those of {process_name(groups[0][0].processes[0])}."
                )


def _collective_ends(group: list[Trace]) -> tuple[list[str], Column]:
    """With the names of the profiler's steps, which must be the same ones."""
    names, ends_ns = [], []
    for trace in (each for each in group if len(each.processes) == 1):
        ops = rows(trace.ops, trace.by_name(trace.ops["name"], is_collective) & (trace.ops["kind"] == OpKind.KERNEL))
        ops = rows(ops, np.lexsort((ops["start_ns"], ops["correlation"])))
        steps = {trace.names.texts[name] for name in np.unique(trace.ranges["name"])}
        first = min((name for name in steps if name.startswith("ProfilerStep")), default="")
        names += [first + trace.names.texts[name] for name in ops["name"].tolist()]
        ends_ns += ops["end_ns"].tolist()
    return names, np.array(ends_ns, np.int64)


def _renumbered(
    trace: Trace, process: int, last_id: int, names: Names, sites: dict[tuple[str, int, str], Site]
) -> list[Event]:
    """Moves the trace's rows to the common numbers, and gives its other facts."""
    own = [fact for fact in trace.facts if isinstance(fact, Site)]
    site_ids = np.zeros(
        max(trace.ops["site"].max(initial=0), trace.calls["site"].max(initial=0), *(s.id for s in own)) + 1, int
    )
    for site in own:
        key = site.file, site.line, site.function
        site_ids[site.id] = sites.setdefault(key, Site(len(sites) + 1, *key)).id
    moved = (process << PROCESS_SHIFT) + last_id
    for table in _tables(trace):
        names.adopt(table, trace.names.texts)
        table["process"] += process
    for table in (trace.ops, trace.calls):
        table["site"] = site_ids[table["site"]]
        table["correlation"] += moved * (table["correlation"] != 0)
    for table in (trace.calls, trace.ranges):
        table["thread"] ^= (process & 0x7FF) << _THREAD_SHIFT
    return [
        msgspec.structs.replace(fact, correlation=fact.correlation + moved, site=int(site_ids[fact.site]))
        if isinstance(fact, Stray)
        else fact
        for fact in trace.facts
        if not isinstance(fact, Site | Window)
    ]


def _environment(traces: Sequence[Trace]) -> Environment:
    known = [trace.environment for trace in traces]
    gpus = dict.fromkeys(name for each in known if each.gpu for name in each.gpu.split(", "))
    return Environment(
        ", ".join(gpus) or None,
        next((each.driver for each in known if each.driver), None),
        min((each.recorded_at for each in known if each.recorded_at), default=None),
        {name: version for each in reversed(known) for name, version in each.versions.items()},
    )


def _total(ends: list[TraceEnd]) -> TraceEnd:
    counts = ("lost", "omitted_ops", "omitted_calls", "omitted_replays")
    totals = {name: sum(getattr(end, name) for end in ends) for name in counts}
    return TraceEnd(**totals, checked_on_host=all(end.checked_on_host for end in ends))
