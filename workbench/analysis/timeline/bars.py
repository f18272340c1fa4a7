"""Everything that a timeline can draw, in one table, ordered so that any call's bars are one slice of it.

Columns: `at_ns` (when the host asked for it, which decides the call that it belongs to), `start_ns`, `end_ns`,
`process`, `track`, `place` (a thread, or a device and stream), `paint`, `row` (in the recording's table for that
track) and `count` (the things that it stands for).
"""

from enum import IntEnum, StrEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from workbench.analysis.accounting import WORK, Accounting, Role
from workbench.analysis.timeline.place import Kind
from workbench.records.recording import Recording
from workbench.records.tables import CallKind, RangeKind

STREAM_BITS = 48  # of a GPU `place`; the device is above them
_MOST_OUTLINES = 200_000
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
        *_outlines(recording, accounting),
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


def _outlines(recording: Recording, accounting: Accounting) -> list[pd.DataFrame]:
    """Each dropped operation again, in every replay of the graph that should have held it."""
    dropped = np.flatnonzero(accounting.op_role == Role.DROPPED)
    dropped = dropped[np.argsort(accounting.op_call[dropped], kind="stable")]
    capture_of = accounting.call_capture[accounting.op_call[dropped]]
    return [
        _outlines_of(recording, accounting, capture, dropped[capture_of == capture])
        for capture in np.unique(capture_of).tolist()
    ]


def _outlines_of(recording: Recording, accounting: Accounting, capture: int, dropped: NDArray[Any]) -> pd.DataFrame:
    replays = _replays_of(recording, accounting, capture)
    length_ns = recording.ops["end_ns"][dropped] - recording.ops["start_ns"][dropped]
    count = 1
    if len(replays) * len(dropped) > _MOST_OUTLINES:
        count, dropped, length_ns = len(dropped), dropped[:1], length_ns.sum(keepdims=True)
    captured = np.flatnonzero((accounting.call_capture == capture) & (accounting.call_role == Role.CAPTURED))
    nodes_before = np.searchsorted(captured, accounting.op_call[dropped])
    start_ns = _after_nodes(recording, accounting, replays, nodes_before) + (np.cumsum(length_ns) - length_ns)
    return _bars(
        start_ns.ravel(),
        (start_ns + length_ns).ravel(),
        at_ns=np.repeat(recording.calls["start_ns"][accounting.replays[replays]], len(dropped)),
        row=np.tile(dropped, len(replays)),
        count=count,
        process=recording.ops["process"][dropped[0]],
        track=Track.MISSING,
        paint=PAINTS.index(Paint.MISSING),
    )


def _replays_of(recording: Recording, accounting: Accounting, capture: int) -> NDArray[Any]:
    """Where a trace does not number its graphs, only a lone capture can be tied to the replays after it."""
    made = accounting.captures[capture]
    graph, start_ns = (recording.calls[column][accounting.replays] for column in ("graph", "start_ns"))
    same = np.where((graph > 0) & (made.graph > 0), graph == made.graph, len(accounting.captures) == 1)
    return np.flatnonzero(same & (start_ns > made.end_ns))


def _after_nodes(
    recording: Recording, accounting: Accounting, replays: NDArray[Any], nodes: NDArray[Any]
) -> NDArray[Any]:
    """For each replay (rows) and each number of nodes (columns), when that many had run, or else the launch had."""
    body = np.flatnonzero((accounting.op_role == Role.IN_GRAPH) & (accounting.op_replay >= 0))
    body = body[np.argsort(accounting.op_replay[body], kind="stable")]
    first, last = (np.searchsorted(accounting.op_replay[body], replays + step)[:, None] for step in (0, 1))
    ran = np.minimum(nodes[None, :], last - first)
    ended_ns = np.append(recording.ops["end_ns"][body], 0)[first + ran - 1]
    launched_ns = recording.calls["end_ns"][accounting.replays[replays]]
    return np.asarray(np.where(ran > 0, ended_ns, launched_ns[:, None]))
