"""Which launches `CUDAGraph.replay()` made itself, ahead of the graph.

The fill kernel's name proves nothing, since user code launches it too. But `replay()` is C++ with a fixed run of CUDA
calls. With F for the launch of a one-block int64 fill, C for `cudaStreamIsCapturing` and G for the graph launch:

    C F G          early torch: the offset alone
    C C F F G      round 2.0: seed and offset
    C F F C G      to 2.11, with C F F C for each generator. With no random numbers, later ones make C G alone
    F F G          from 2.12

So a user's fills before a 2.11 replay read F F C G, and match nothing. Only the last form can be imitated.
"""

import re

import numpy as np

from workbench.analysis.nesting import innermost
from workbench.analysis.steps.arrays import rows
from workbench.formats.traces import api, stacks
from workbench.formats.traces.trace import Column, Trace
from workbench.records.events import Limit
from workbench.records.tables import CallKind, Table

_FILL = re.compile(r"FillFunctor(<(long|long long|long int|__int64|int64_t)>|I[lx]E)")
# V is cudaDriverGetVersion, which old versions ask after the launch. It marks them in a file that has no C.
_RUN = re.compile(rb"(?:CFFC{1,8}){0,8}CFFC{0,8}G|CFG|FF?G(?=V)|(?P<bare>FFG)")
_LETTERS = {"StreamIsCapturing": "C", "DriverGetVersion": "V", "GraphLaunch": "G"}
_BY_POSITION = (
    "Two one-element fills just before each graph launch are taken for its prologue by their position alone. A trace "
    "with Python stacks (torch.profiler's with_stack=True) shows whether replay() made them."
)


def mark_prologues(trace: Trace) -> None:
    calls = trace.calls
    if not (calls["kind"] == CallKind.GRAPH_LAUNCH).any():
        return
    letters = trace.by_name(calls["name"], _letter, np.uint8)
    letters[np.isin(calls["correlation"], _fills(trace)) & (calls["kind"] == CallKind.LAUNCH)] = ord("F")
    frames = rows(trace.frames, trace.by_name(trace.frames["name"], stacks.is_replay))
    framed = innermost(frames, calls["thread"], calls["start_ns"]) >= 0
    calls["prologue"] = framed & (letters == ord("F"))
    guessed = False
    for thread in np.unique(calls["thread"][letters == ord("G")]):
        own = np.flatnonzero((calls["thread"] == thread) & (letters != 0))
        guessed |= _mark_runs(calls, own, letters[own], framed, _range_edges(trace, thread))
    if guessed:
        trace.facts.append(Limit(_BY_POSITION))


def _mark_runs(calls: Table, own: Column, letters: Column, framed: Column, edges_ns: Column) -> bool:
    """Marks the fills of one thread's replays, and says whether some rest on position alone."""
    guessed, starts_ns, marked = False, calls["start_ns"], calls["prologue"]
    for match in _RUN.finditer(letters.tobytes()):
        fills, launch = (
            own[match.start() : match.end()][letters[slice(*match.span())] == ord("F")],
            own[match.end() - 1],
        )
        if framed[launch] and (match["bare"] or not framed[fills].any()):
            continue
        if match["bare"]:
            before, after = np.searchsorted(edges_ns, (starts_ns[fills[0]], starts_ns[launch]), "right")
            if before != after:
                continue
            guessed = True
        marked[fills] = True
    return guessed


def _letter(function: str) -> int:
    return ord(_LETTERS.get(api.verb(function), "\0" if api.is_query(function) else "x"))


def _fills(trace: Trace) -> Column:
    ops = trace.ops
    filling = trace.by_name(ops["name"], lambda name: bool(_FILL.search(name)))
    return np.asarray(ops["correlation"][filling & (ops["grid"] <= 1).all(axis=1) & (ops["correlation"] != 0)])


def _range_edges(trace: Trace, thread: int) -> Column:
    """No range of the user's begins or ends inside `replay()`. Under `emit_nvtx`, its own fills are ranges too."""
    ranges = rows(trace.ranges, trace.ranges["thread"] == thread)
    ranges = rows(ranges, ~trace.by_name(ranges["name"], lambda name: name.startswith("aten::fill_")))
    return np.sort(np.concatenate((ranges["start_ns"], ranges["end_ns"])))
