"""Launch accounting: which host call made each GPU operation, and what part it plays.

A captured launch has a host record only. So work that was launched between the begin and the end of a capture, and
has a GPU record, was dropped. Our own collector also says of each such launch that it added no node, which finds it
where there is no GPU record: a peer copy, or a process that was killed.

The eager kernel list is no guide: a sound model may take another path while capturing.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.records.events import Graph, Intent, Stray, Unwritten
from workbench.records.recording import Recording
from workbench.records.summary import Launches
from workbench.records.tables import PROCESS_SHIFT, CallKind, OpKind, Table

Indices = NDArray[Any]
WORK = (CallKind.LAUNCH, CallKind.COPY, CallKind.MEMSET)
_OPEN = np.iinfo(np.int64).max


class Role(IntEnum):
    EAGER = 0
    IN_GRAPH = 1  # ran in a replay; for a call, the graph launch
    PROLOGUE = 2
    DROPPED = 3
    UNRELATED = 4  # ran during a capture, and touches none of the graph's memory
    CAPTURED = 5  # calls only: recorded into the graph


@dataclass(frozen=True)
class Capture:
    graph: int
    start_ns: int
    end_ns: int
    thread: int
    site: int
    ended: bool
    failed: bool
    process: int = 0


@dataclass(frozen=True)
class Accounting:
    """Arrays run beside `recording.ops` and `recording.calls`. An index of -1 means none."""

    captures: list[Capture]
    replays: Indices  # the calls that launch a graph, in order
    op_call: Indices
    op_role: Indices
    op_replay: Indices  # into `replays`, for a replay's own operations and its prologue
    call_role: Indices
    call_capture: Indices  # into `captures`
    launches: Launches


def account(recording: Recording) -> Accounting:
    strays = {stray.correlation: stray for stray in recording.all(Stray)}
    unrelated = [correlation for correlation, stray in strays.items() if stray.shares_memory is False]
    if recording.all(Unwritten):  # an output is the graph's memory too, even if no node of it points there
        unrelated = []
    intent, graphs_known = recording.last(Intent), bool(recording.all(Graph))
    # Another thread's launch may straddle the capture's end, so by its time alone it would seem to be dropped.
    all_known = bool(recording.processes and intent and intent.kind != "import")
    return account_rows(
        recording.ops, recording.calls, unrelated, list(strays), graphs_known=graphs_known, strays_known=all_known
    )


def account_rows(
    ops: Table,
    calls: Table,
    unrelated: Sequence[int] = (),
    strays: Sequence[int] = (),
    *,
    graphs_known: bool = False,
    strays_known: bool = False,
) -> Accounting:
    """`calls` are in order of their start."""
    op_call = match_calls(ops["correlation"], calls)
    replays = np.flatnonzero((calls["kind"] == CallKind.GRAPH_LAUNCH) & (calls["result"] == 0))
    captures = _captures(calls)
    call_capture = _enclosing(calls, captures)
    ran = np.zeros(len(calls) + 1, bool)
    ran[op_call] = True
    working = np.isin(calls["kind"], WORK) & (calls["result"] == 0)
    during = working & (call_capture >= 0)
    call_replay = _replay_of(calls, replays)

    call_role = np.full(len(calls), Role.EAGER, np.uint8)
    call_role[call_replay >= 0] = Role.PROLOGUE
    call_role[replays] = Role.IN_GRAPH
    call_role[during] = Role.CAPTURED
    call_role[during & ran[:-1]] = Role.EAGER if strays_known else Role.DROPPED
    call_role[during & np.isin(calls["correlation"], strays)] = Role.DROPPED
    call_role[during & np.isin(calls["correlation"], unrelated)] = Role.UNRELATED

    op_role = np.append(call_role, np.uint8(Role.EAGER))[op_call]
    op_role[ops["in_graph"] | (ops["kind"] == OpKind.GRAPH)] = Role.IN_GRAPH
    # A graph that the capturing thread launches on another stream runs at once too.
    threads = np.array([capture.thread for capture in captures] + [-1])[call_capture[replays]]
    nested = replays[(call_capture[replays] >= 0) & (calls["thread"][replays] == threads) & ran[replays]]
    call_role[nested], op_role[np.isin(op_call, nested)] = Role.DROPPED, Role.DROPPED
    op_replay = np.append(call_replay, -1)[op_call]
    dropped = int((op_role == Role.DROPPED).sum() + ((call_role == Role.DROPPED) & ~ran[:-1]).sum())
    in_graph = int((op_role == Role.IN_GRAPH).sum())
    # Some profilers record nothing of a replay. None is a count only where the capture was seen to be empty.
    unseen = len(replays) and not (in_graph or graphs_known) and (not captures or (call_role == Role.CAPTURED).any())
    launches = Launches(
        replays=len(replays),
        in_graph=None if unseen or (ops["kind"] == OpKind.GRAPH).any() else in_graph,
        prologue=int((op_role == Role.PROLOGUE).sum()),
        dropped=dropped if captures else None,
    )
    return Accounting(captures, replays, op_call, op_role, op_replay, call_role, call_capture, launches)


def match_calls(correlations: Indices, calls: Table) -> Indices:
    """The call behind each correlation id. A runtime call and the driver call in it share one: the outer is taken."""
    known, first = np.unique(calls["correlation"], return_index=True)
    if not len(known):
        return np.full(len(correlations), -1)
    at = np.searchsorted(known, correlations).clip(max=len(known) - 1)
    return np.where((known[at] == correlations) & (correlations != 0), first[at], -1)


def _captures(calls: Table) -> list[Capture]:
    """Pairs each begin with its end: by graph number where there is one, else by thread."""
    captures = []
    begun: dict[tuple[int, int], Any] = {}
    for call in calls[np.isin(calls["kind"], (CallKind.BEGIN_CAPTURE, CallKind.END_CAPTURE))]:
        key = int(call["graph"]), 0 if call["graph"] else int(call["thread"])
        if call["kind"] == CallKind.END_CAPTURE:
            if key in begun:
                captures.append(_capture(begun.pop(key), int(call["start_ns"]), bool(call["result"])))
        elif call["result"] == 0:
            begun.setdefault(key, call)
    captures += [_capture(begin, _OPEN, False) for begin in begun.values()]
    return sorted(captures, key=lambda capture: capture.start_ns)


def _capture(begin: Any, end_ns: int, failed: bool) -> Capture:
    graph, start_ns, thread, site = (int(begin[column]) for column in ("graph", "end_ns", "thread", "site"))
    process = int(begin["correlation"]) >> PROCESS_SHIFT
    return Capture(graph, start_ns, end_ns, thread, site, ended=end_ns != _OPEN, failed=failed, process=process)


def _enclosing(calls: Table, captures: list[Capture]) -> Indices:
    """The capture under way in its process at each call. Where several are, the one of the call's own thread."""
    enclosing = np.full(len(calls), -1, np.int32)
    starts = np.ascontiguousarray(calls["start_ns"])
    for index, capture in enumerate(captures):
        inside = slice(*np.searchsorted(starts, (capture.start_ns, capture.end_ns)))
        claimed = (enclosing[inside] < 0) | (calls["thread"][inside] == capture.thread)
        enclosing[inside][claimed & (calls["correlation"][inside] >> PROCESS_SHIFT == capture.process)] = index
    return enclosing


def _replay_of(calls: Table, replays: Indices) -> Indices:
    """The replay that each graph launch is, and that each prologue call precedes on its thread."""
    replay_of = np.full(len(calls), -1, np.int32)
    replay_of[replays] = np.arange(len(replays))
    prologue = np.flatnonzero(calls["prologue"] & np.isin(calls["kind"], WORK))
    for thread in np.unique(calls["thread"][prologue]):
        own, launches = prologue[calls["thread"][prologue] == thread], replays[calls["thread"][replays] == thread]
        replay_of[own] = np.append(replay_of[launches], -1)[np.searchsorted(launches, own)]
    return replay_of
