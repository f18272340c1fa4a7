"""Everything that a timeline can draw, in one table, ordered so that any call's bars are one slice of it.

Columns: `at_ns` (when the host asked for it, which decides the call that it belongs to), `start_ns`, `end_ns`,
`process`, `track`, `place` (a thread, or a device and stream), `paint`, `row` (in the recording's table for that
track) and `count` (the things that it stands for).
"""

from enum import IntEnum, StrEnum
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from workbench.analysis.accounting import WORK, Accounting, Role
from workbench.analysis.timeline.place import Kind
from workbench.records.recording import Recording
from workbench.records.tables import CallKind, RangeKind

STREAM_BITS = 48  # of a GPU `place`; the device is above them
_MOST_OUTLINES = 200_000
_SIDES: tuple[Literal["left", "right"], ...] = "left", "right"
_TYPES = {"process": "i2", "track": "i1", "paint": "i1", "row": "i4", "count": "i4", "place": "i8"}


class Track(IntEnum):
    """Kinds of lane, from the top."""

    STEPS = 0  # the eager calls, captures and replays that an experiment marked
    RANGES = 1
    HOST = 2
    GPU = 3
    MISSING = 4


KINDS: tuple[Kind, ...] = ("range", "range", "call", "op", "missing")  # by track


class Paint(StrEnum):
    """What a bar means. The values are the legend."""

    EAGER = "Eager launch"
    CAPTURED = "Recorded, not run"
    IN_GRAPH = "In the graph"
    PROLOGUE = "Replay prologue"
    DROPPED = "Dropped: ran during capture"
    MISSING = "Missing from replay"
    OTHER = "Other"


PAINTS = tuple(Paint)
_PAINT_OF_ROLE = np.array([PAINTS.index(Paint.__members__.get(role.name, Paint.OTHER)) for role in Role], np.int8)


def all_bars(recording: Recording, accounting: Accounting) -> pd.DataFrame:
    parts = [
        _ranges(recording),
        _calls(recording, accounting),
        _ops(recording, accounting),
        _outlines(recording, accounting),
    ]
    return pd.concat(parts, ignore_index=True).sort_values("at_ns", kind="stable", ignore_index=True)


def _bars(start_ns: NDArray[Any], end_ns: NDArray[Any], **columns: Any) -> pd.DataFrame:
    defaults = {"at_ns": start_ns, "row": np.arange(len(start_ns)), "count": 1, "place": 0}
    frame = pd.DataFrame({"start_ns": start_ns, "end_ns": np.maximum(start_ns, end_ns), **defaults, **columns})
    return frame.astype(_TYPES)


def _ranges(recording: Recording) -> pd.DataFrame:
    ranges = recording.ranges
    users = ranges["kind"] == RangeKind.USER
    return _bars(
        ranges["start_ns"],
        ranges["end_ns"],
        process=ranges["process"],
        track=np.where(users, Track.RANGES, Track.STEPS),
        place=np.where(users, ranges["thread"], 0),
        paint=PAINTS.index(Paint.OTHER),
    )


def _calls(recording: Recording, accounting: Accounting) -> pd.DataFrame:
    calls = recording.calls
    working = np.isin(calls["kind"], (*WORK, CallKind.GRAPH_LAUNCH)) & (calls["result"] == 0)
    paint = np.where(working, _PAINT_OF_ROLE[accounting.call_role], PAINTS.index(Paint.OTHER))
    return _bars(
        calls["start_ns"],
        calls["end_ns"],
        process=calls["process"],
        track=Track.HOST,
        place=calls["thread"],
        paint=paint,
    )


def _ops(recording: Recording, accounting: Accounting) -> pd.DataFrame:
    ops = recording.ops
    launched_ns = np.append(recording.calls["start_ns"], 0)[accounting.op_call]
    return _bars(
        ops["start_ns"],
        ops["end_ns"],
        at_ns=np.where(accounting.op_call >= 0, launched_ns, ops["start_ns"]),
        process=ops["process"],
        track=Track.GPU,
        place=ops["device"].astype(np.int64) << STREAM_BITS | ops["stream"] & (1 << STREAM_BITS) - 1,
        paint=_PAINT_OF_ROLE[accounting.op_role],
    )


def _outlines(recording: Recording, accounting: Accounting) -> pd.DataFrame:
    """Each dropped operation again, in every replay of the graph that should have held it.

    Where those would be too many, one outline stands for all that a capture dropped.
    """
    dropped = np.flatnonzero(accounting.op_role == Role.DROPPED)
    call = accounting.op_call[dropped]
    dropped = dropped[np.lexsort((call, accounting.call_capture[call]))]
    capture = accounting.call_capture[accounting.op_call[dropped]]
    length_ns = recording.ops["end_ns"][dropped] - recording.ops["start_ns"][dropped]
    leader, beyond = (np.searchsorted(capture, capture, side) for side in _SIDES)  # the rows of each one's capture
    summed_ns = np.append(0, np.cumsum(length_ns))
    replays, first, last = _replays_of(recording, accounting, capture)
    merged = (last - first) * (beyond - leader) > _MOST_OUTLINES
    length_ns = np.where(merged, summed_ns[beyond] - summed_ns[leader], length_ns)
    repeats = np.where(merged & (leader != np.arange(len(dropped))), 0, last - first)
    own = np.repeat(np.arange(len(dropped)), repeats)
    replay = replays[first[own] + np.arange(len(own)) - (np.cumsum(repeats) - repeats)[own]]
    nodes = _nodes_before(accounting, accounting.op_call[dropped])
    start_ns = _after_nodes(recording, accounting, replay, nodes[own]) + (summed_ns[:-1] - summed_ns[leader])[own]
    return _bars(
        start_ns,
        start_ns + length_ns[own],
        at_ns=recording.calls["start_ns"][accounting.replays[replay]],
        row=dropped[own],
        count=np.where(merged, beyond - leader, 1)[own],
        process=recording.ops["process"][dropped[own]],
        track=Track.MISSING,
        paint=PAINTS.index(Paint.MISSING),
    )


def _replays_of(recording: Recording, accounting: Accounting, capture: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """The replays by graph, and the slice of them that follows each of these captures.

    Where a trace does not number its graphs, only a lone capture can be tied to the replays after it.
    """
    graph, start_ns = (recording.calls[column][accounting.replays].astype(np.int64) for column in ("graph", "start_ns"))
    made = np.array([each.graph or -1 for each in accounting.captures], np.int64)[capture]
    ended_ns = np.array([each.end_ns for each in accounting.captures], np.int64)[capture]
    if len(accounting.captures) == 1:
        lone = accounting.captures[0].graph
        graph, made = ((graph == lone) | (graph == 0) | (lone == 0)).astype(np.int64), np.ones_like(made)
    replays, stride = np.argsort(graph, kind="stable"), len(graph) + 1
    keys = graph[replays] * stride + replays
    first = np.searchsorted(keys, made * stride + np.searchsorted(start_ns, ended_ns, "right"))
    return replays, first, np.searchsorted(keys, (made + 1) * stride)


def _nodes_before(accounting: Accounting, calls: NDArray[Any]) -> NDArray[Any]:
    """How many launches each call's capture had recorded by then."""
    captured, stride = np.flatnonzero(accounting.call_role == Role.CAPTURED), len(accounting.call_role)
    keys = np.sort(accounting.call_capture[captured].astype(np.int64) * stride + captured)
    start = accounting.call_capture[calls].astype(np.int64) * stride
    return np.asarray(np.searchsorted(keys, start + calls) - np.searchsorted(keys, start))


def _after_nodes(
    recording: Recording, accounting: Accounting, replays: NDArray[Any], nodes: NDArray[Any]
) -> NDArray[Any]:
    """For each replay, when its number of nodes had run, or else its launch had."""
    body = (
        np.flatnonzero((accounting.op_role == Role.IN_GRAPH) & (accounting.op_replay >= 0)) if len(replays) else replays
    )
    body = body[np.argsort(accounting.op_replay[body], kind="stable")]
    first, last = (np.searchsorted(accounting.op_replay[body], replays, side) for side in _SIDES)
    ran = np.minimum(nodes, last - first)
    ended_ns = np.append(recording.ops["end_ns"][body], 0)[first + ran - 1]
    return np.asarray(np.where(ran > 0, ended_ns, recording.calls["end_ns"][accounting.replays[replays]]))
