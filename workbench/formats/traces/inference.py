"""From a profiler's rows to a recording: fills in what the file implies, and says what it cannot show."""

from collections.abc import Iterator, Sequence

import numpy as np

from workbench.analysis.accounting import WORK, Role, account_rows, match_calls
from workbench.analysis.steps.arrays import rows
from workbench.analysis.words import count
from workbench.formats.traces import api
from workbench.formats.traces.merging import merged
from workbench.formats.traces.operators import name_operators
from workbench.formats.traces.prologue import mark_prologues
from workbench.formats.traces.replays import join_replays
from workbench.formats.traces.stacks import place_calls
from workbench.formats.traces.trace import Column, Trace, joined
from workbench.records.events import CaptureError, Event, Intent, Limit, Stray, TraceEnd, Window
from workbench.records.recording import row_events
from workbench.records.tables import CALLS, PROCESS_SHIFT, CallKind, OpKind

_CALL_FOR = np.array([CallKind.LAUNCH, CallKind.COPY, CallKind.MEMSET, CallKind.GRAPH_LAUNCH], np.uint8)  # by OpKind
_NO_VALUES = (
    "A trace holds no tensors, so wrong outputs, frozen values and dead pointers cannot be seen, and its times include "
    "the profiler's. `workbench run` checks and times a step; `workbench watch` audits a whole script."
)
_AT_DEF = (
    "The profiler records where each Python function begins, so a line here is that of the function's `def`. "
    "`workbench watch` gives the line of the launch itself."
)


def infer(trace: Trace) -> Trace:
    """What one file implies by itself. Its frames and operators are then spent, and are let go."""
    calls = trace.calls
    trace.calls = rows(calls, np.lexsort((-calls["end_ns"], calls["correlation"], calls["start_ns"])))
    if trace.ours:
        return trace
    _keep_outer_calls(trace)
    _classify(trace)
    mark_prologues(trace)
    idle = (trace.calls["kind"] == CallKind.OTHER) & trace.by_name(trace.calls["name"], api.is_query)
    trace.calls = rows(trace.calls, ~idle)
    if sites := place_calls(trace, *name_operators(trace)):
        trace.facts += [*sites, Limit(_AT_DEF)]
    _add_unrecorded_launches(trace)
    _join_calls_and_ops(trace)
    trace.frames, trace.operators = trace.frames[:0].copy(), trace.operators[:0].copy()
    trace.facts += [*_failures(trace), *_other_devices(trace)]
    return trace


def to_events(traces: Sequence[Trace]) -> list[Event]:
    """One recording, of traces that `infer` has been through."""
    ours, trace = all(each.ours for each in traces), merged(traces)
    if not ours:
        apart = _beside_no_capture(trace, CallKind.GRAPH_LAUNCH)
        trace.facts += [*_unseen_captures(trace, len(join_replays(trace, apart))), *_gaps(trace)]
    tables = row_events(trace.names.texts, ops=trace.ops, calls=trace.calls, ranges=trace.ranges)
    end = [] if any(isinstance(fact, TraceEnd) for fact in trace.facts) else [TraceEnd()]
    facts = dict.fromkeys([*trace.facts, Limit(_NO_VALUES)])
    return [Intent("import"), trace.environment, *trace.processes, *tables, *facts, *end]


def _call_of(trace: Trace) -> Column:
    return match_calls(trace.ops["correlation"], trace.calls)


def _keep_outer_calls(trace: Trace) -> None:
    """A driver call inside a runtime call has the same id, and would count one launch twice."""
    correlations = trace.calls["correlation"]
    outer = correlations == 0
    outer[np.unique(correlations, return_index=True)[1]] = True
    trace.calls = rows(trace.calls, outer)


def _classify(trace: Trace) -> None:
    """By name. A call with a name that we do not know, and GPU work of its own, is whatever that work is."""
    calls, ops, call_of = trace.calls, trace.ops, _call_of(trace)
    calls["kind"] = trace.by_name(calls["name"], api.kind_of, np.uint8)
    unknown = (np.append(calls["kind"], CallKind.LAUNCH)[call_of] == CallKind.OTHER) & ~ops["in_graph"]
    calls["kind"][call_of[unknown]] = _CALL_FOR[ops["kind"][unknown]]


def _add_unrecorded_launches(trace: Trace) -> None:
    """Profilers leave out most driver calls. But ids count up, so one between a capture's own was launched in it."""
    calls, ops = trace.calls, trace.ops
    edges = rows(calls, np.isin(calls["kind"], (CallKind.BEGIN_CAPTURE, CallKind.END_CAPTURE)))
    edges = rows(
        edges, (edges["correlation"] != 0) & ((edges["result"] == 0) | (edges["kind"] == CallKind.END_CAPTURE))
    )
    if not len(edges):
        return
    edges = rows(edges, np.argsort(edges["correlation"]))
    orphans = rows(ops, (_call_of(trace) < 0) & ~ops["in_graph"] & (ops["kind"] != OpKind.GRAPH))
    orphans = rows(orphans, np.unique(orphans["correlation"], return_index=True)[1])
    after = np.searchsorted(edges["correlation"], orphans["correlation"])
    begin, end = edges[after - 1], edges[after.clip(max=len(edges) - 1)]
    inside = (after > 0) & (after < len(edges)) & (begin["kind"] == CallKind.BEGIN_CAPTURE)
    inside &= begin["correlation"] >> PROCESS_SHIFT == end["correlation"] >> PROCESS_SHIFT
    orphans, begin, end = orphans[inside], begin[inside], end[inside]
    added = np.zeros(len(orphans), CALLS)
    added["kind"], added["name"] = _CALL_FOR[orphans["kind"]], trace.names.index("a call that was not recorded")
    added["start_ns"] = added["end_ns"] = np.maximum(
        begin["end_ns"], np.minimum(orphans["start_ns"], end["start_ns"] - 1)
    )
    added["process"] = begin["process"]
    added["thread"], added["correlation"] = begin["thread"], orphans["correlation"]
    calls = joined([calls, added], CALLS)
    trace.calls = rows(calls, np.argsort(calls["start_ns"], kind="stable"))


def _join_calls_and_ops(trace: Trace) -> None:
    calls, ops, call_of = trace.calls, trace.ops, _call_of(trace)
    launched = np.append(calls["kind"], CallKind.OTHER)[call_of] == CallKind.LAUNCH
    calls["kernel"][call_of[launched]] = ops["name"][launched]
    for column in ("site", "operator", "module"):
        ops[column] = np.append(np.where(np.isin(calls["kind"], WORK), calls[column], 0), 0)[call_of]


def _failures(trace: Trace) -> Iterator[CaptureError]:
    calls = trace.calls
    for call in calls[(calls["kind"] == CallKind.END_CAPTURE) & (calls["result"] != 0)][:1]:
        yield CaptureError(f"{trace.names.texts[call['name']]} returned CUDA error {call['result']}.")


def _other_devices(trace: Trace) -> Iterator[Stray]:
    """Another thread's work during a capture is its own affair, if it is on a GPU where no graph is replayed."""
    ops, calls = trace.ops, trace.calls
    if len(np.unique(ops["device"])) < 2 or not (calls["kind"] == CallKind.BEGIN_CAPTURE).any():
        return
    accounting = account_rows(ops, calls)
    graphed = set(ops["device"][accounting.op_role == Role.IN_GRAPH].tolist())
    for index in np.flatnonzero(accounting.op_role == Role.DROPPED) if graphed else ():
        call = accounting.op_call[index]
        capture = accounting.captures[accounting.call_capture[call]]
        if calls["thread"][call] != capture.thread and int(ops["device"][index]) not in graphed:
            yield Stray(int(ops["correlation"][index]), other_thread=True, shares_memory=False)


def _unseen_captures(trace: Trace, apart: int) -> Iterator[Limit]:
    """`apart` counts the replays that have no capture before them in their file, and whose kernels match none."""
    kinds = np.bincount(trace.calls["kind"], minlength=len(CallKind))
    begins, made = kinds[CallKind.BEGIN_CAPTURE], kinds[CallKind.INSTANTIATE]
    unbegun = len(_beside_no_capture(trace, CallKind.END_CAPTURE))
    if begins and apart and any(isinstance(fact, Window) for fact in trace.facts):
        yield Limit(
            f"The kernels of {count(apart, 'replay')} match no capture in the other files, so what those graphs "
            "dropped cannot be seen. Add their captures' files. On CUDA, these must hold an eager warm-up too, which "
            "names the kernels.",
            blocking=True,
        )
    elif begins and (trace.graphs_replayed > max(begins, made) or apart or unbegun):
        yield Limit(
            "A graph was captured before the trace began, so what it dropped cannot be seen. Start recording before "
            "the first capture.",
            blocking=True,
        )
    if kinds[CallKind.END_CAPTURE] and not (made or kinds[CallKind.GRAPH_LAUNCH]):
        yield Limit(
            "No captured graph is instantiated or replayed, so the capture may have failed. Record some replays too.",
            blocking=True,
        )


def _gaps(trace: Trace) -> Iterator[Limit]:
    ops = trace.ops
    begins, replays = (kind in trace.calls["kind"] for kind in (CallKind.BEGIN_CAPTURE, CallKind.GRAPH_LAUNCH))
    if not len(ops):
        yield Limit("The trace has no GPU records, so nothing shows what ran.", blocking=begins or replays)
    if not begins or not len(ops):
        yield Limit(trace.how_to_record + " If the capture was profiled into another file, import both." * replays)
    if orphans := int((_call_of(trace) < 0).sum()):
        yield Limit(
            f"The host call is missing for {count(orphans, 'GPU operation')}: it was made before the recording began, "
            "or through the driver, which profilers record only in part. None is counted as a replay."
        )
    if (ops["kind"] == OpKind.GRAPH).any():
        yield Limit(
            "Each replay is one record, so the kernels inside it cannot be counted. Record with "
            "`nsys profile --cuda-graph-trace=node` to see them."
        )
    if not trace.has_stacks and len(ops):
        yield Limit(
            "The trace has no Python stacks, so nothing has a source line or a module. torch.profiler records them "
            "with with_stack=True."
        )


def _beside_no_capture(trace: Trace, kind: CallKind) -> Column:
    """The rows of the calls of this kind before which no capture began, in their own process and file."""
    calls = trace.calls
    starts = sorted((each.process, each.start_ns) for each in trace.facts if isinstance(each, Window))
    which = np.flatnonzero((calls["kind"] == kind) & (calls["result"] == 0))
    found = np.ones(len(which), bool)
    begins = rows(calls, calls["kind"] == CallKind.BEGIN_CAPTURE)
    for process in np.unique(begins["process"]).tolist():
        own = calls["process"][which] == process
        times_ns, began_ns = calls["start_ns"][which[own]], begins["start_ns"][begins["process"] == process]
        files_ns = np.array([np.iinfo(np.int64).min, *(start for number, start in starts if number == process)])
        file_ns = files_ns[np.searchsorted(files_ns, times_ns, "right") - 1]
        found[own] = np.searchsorted(began_ns, times_ns) == np.searchsorted(began_ns, file_ns)
    return which[found]
