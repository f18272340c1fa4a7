"""Lanes: one for each thread and stream of a panel, grouped by process, with overlapping bars stacked."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from workbench.analysis.timeline.bars import STREAM_BITS, Track
from workbench.analysis.words import process_name
from workbench.records.events import Process

_MOST_LANES = {Track.STEPS: 1, Track.RANGES: 4, Track.HOST: 4, Track.GPU: 8, Track.MISSING: 1}
_NAMES = {Track.STEPS: "Calls", Track.RANGES: "Ranges", Track.HOST: "Host", Track.MISSING: "Not in graph"}
_DEEPEST = 8


def assign(bars: pd.DataFrame, processes: Sequence[Process] = ()) -> tuple[pd.DataFrame, list[str]]:
    """The bars with a `lane`, and each lane's name. With several processes, each has a group of lanes."""
    track, place = bars["track"].to_numpy(), bars["place"].to_numpy()
    if len(processes) < 2:
        lane, names = _lanes(track, place)
        return bars.assign(lane=lane), names
    lane, names = np.zeros(len(bars), np.int32), []
    for process in sorted(processes, key=lambda each: (each.rank is None, each.rank or 0)):
        own = bars["process"].to_numpy() == process.number
        own_lane, own_names = _lanes(track[own], place[own])
        lane[own] = own_lane + len(names)
        names += [f"{process_name(process).capitalize()} · {name}" for name in own_names]
    return bars.assign(lane=lane), names


def _lanes(track: NDArray[Any], place: NDArray[Any]) -> tuple[NDArray[np.int32], list[str]]:
    """The quietest of many threads or streams share a lane."""
    lane, names = np.zeros(len(track), np.int32), list[str]()
    for kind in Track:
        own = track == kind
        which, places = pd.factorize(place[own], sort=True)
        kept = np.arange(len(places))
        if len(places) > _MOST_LANES[kind]:
            kept = np.sort(np.argsort(-np.bincount(which), kind="stable")[: _MOST_LANES[kind] - 1])
        lane_of = np.full(len(places), len(kept))
        lane_of[kept] = np.arange(len(kept))
        lane[own] = len(names) + lane_of[which]
        names += _names(kind, places[kept].tolist(), len(places) - len(kept))
    return lane, names


def _names(track: Track, places: list[int], others: int) -> list[str]:
    if track == Track.GPU:
        streams = [divmod(place, 1 << STREAM_BITS) for place in places]
        numbered = any(device for device, _ in streams)
        names = [f"GPU{f' {device}' * numbered} stream {stream}" for device, stream in streams]
        return names + [f"{others} more streams"] * bool(others)
    if len(places) + others == 1:
        return [_NAMES[track]]
    names = [f"{_NAMES[track]} thread {number}" for number in range(1, len(places) + 1)]
    return names + [f"{others} more threads"] * bool(others)


def stack(marks: pd.DataFrame) -> pd.DataFrame:
    """The marks in order, each with the `depth` at which it overlaps nothing in its lane, or else `overlaid`.

    Merged work lies flat. Merged ranges go under the ranges that hold them, and leave those readable.
    """
    marks = marks.sort_values(["lane", "start_ns", "end_ns"], ascending=[True, True, False], ignore_index=True)
    free_ns: dict[tuple[int, int], int] = {}
    depths = []
    rows = marks[["lane", "track", "start_ns", "end_ns", "count"]].to_numpy().tolist()
    for lane, track, start_ns, end_ns, count in rows:
        depth = 0
        if count == 1 or track == Track.RANGES:
            while depth < _DEEPEST and free_ns.get((lane, depth), start_ns) > start_ns:
                depth += 1
        if count == 1:
            free_ns[lane, depth] = end_ns
        depths.append(depth)
    wanted = np.array(depths, int)
    return marks.assign(depth=wanted.clip(max=_DEEPEST - 1), overlaid=wanted == _DEEPEST)
