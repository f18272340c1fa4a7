"""Moves from one place to another: to a finding, to the next match of a search, to a node, in and out."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from workbench.analysis.accounting import Role
from workbench.analysis.timeline.bars import KINDS, PAINTS, Paint, Track
from workbench.analysis.timeline.focus import Focus, picked_row, runs_of_node
from workbench.analysis.timeline.place import Kind, Pick, Place, Window, window
from workbench.analysis.timeline.views import Timeline, View, padded
from workbench.records.summary import Finding
from workbench.records.tables import CallKind

_SMALLEST_SHARE = 1 / 150  # of the window: a narrower bar is a speck, and a jump to it zooms in
_CONTEXT = 6  # lengths of the bar, on each side of it


def checked(timeline: Timeline, place: Place) -> Place:
    """The opening view in place of one that this recording cannot show."""
    if place == Place():
        return timeline.opening_place
    if (place.replay or 0) > timeline.replays or (place.pick and picked_row(timeline.recording, place.pick) is None):
        return timeline.opening_place
    if place.window_us:
        low_us, high_us = timeline.extent(timeline.view(place))
        return place if place.window_us[0] < high_us and place.window_us[1] > low_us else timeline.opening_place
    return place


def zoomed(timeline: Timeline, place: Place, factor: float) -> Place:
    """Closer by `factor`, about the selection if that is in sight, or else about the replays' work."""
    view = timeline.view(place)
    low_us, high_us = place.window_us or view.window_us
    middle_us = (low_us + high_us) / 2
    if place.pick and (span := _span(timeline, view, place.pick)) and low_us <= sum(span) / 2 <= high_us:
        middle_us = sum(span) / 2
    elif view.aligned:
        bars = timeline.layout(view).bars
        replayed = (bars["track"] == Track.GPU) & (bars["paint"] == PAINTS.index(Paint.IN_GRAPH))
        if len(starts_ns := bars["start_ns"][replayed & bars["start_ns"].between(low_us * 1e3, high_us * 1e3)]):
            middle_us = float(starts_ns.quantile(0.5, "lower")) / 1e3
    edges_us = (middle_us + (edge_us - middle_us) / factor for edge_us in (low_us, high_us))
    return replace(place, window_us=window(*edges_us) or place.window_us)


def has_place(timeline: Timeline, finding: Finding) -> bool:
    return finding.at_ns is not None or _about(timeline, finding) is not None


def to_finding(timeline: Timeline, place: Place, finding: Finding) -> Place:
    """To its operation; else to the work of its line; else to a launch of its graph."""
    about = _about(timeline, finding)
    return _with_its_graph(timeline, _to_any(timeline, replace(place, find=""), about)) if about else place


def _with_its_graph(timeline: Timeline, place: Place) -> Place:
    """A prologue shows as one only beside the graph that it delays."""
    roles, replays, pick = timeline.accounting.op_role, timeline.accounting.op_replay, place.pick
    if not (pick and pick.kind == "op" and place.window_us and roles[pick.row] == Role.PROLOGUE):
        return place
    body = np.flatnonzero((replays == replays[pick.row]) & (roles == Role.IN_GRAPH))
    if not len(body):
        return place
    first = Pick("op", int(body[timeline.recording.ops["start_ns"][body].argmin()]))
    low_us, high_us = place.window_us
    span = _span(timeline, timeline.view(place), first)
    if span is None or span[0] < high_us:
        return place
    return replace(place, window_us=padded(round(low_us * 1e3), round(min(span[1], 2 * span[0] - low_us) * 1e3)))


def to_node(timeline: Timeline, place: Place, graph: int, node: int) -> Place:
    ops = runs_of_node(timeline.recording, timeline.accounting, graph, node)
    return _to_any(timeline, place, _only(timeline, ops=ops))


def to_match(timeline: Timeline, place: Place, step: int) -> Place:
    """`step` matches on from the selected one, round the ends. With none selected, to one in sight if there is one."""
    found = timeline.focus(find=place.find)
    if found is None:
        return place
    kind, rows = matches(found)
    if (at := match_number(found, place.pick)) is None:
        return _to_any(timeline, place, _only(timeline, **{f"{kind}s": found.of(kind)}))
    return reveal(timeline, place, Pick(kind, int(rows[(at + step) % len(rows)])))


def matches(found: Focus) -> tuple[Kind, Any]:
    """The kind and rows that a search steps through: operations or, if none matches, launches, or else ranges."""
    kinds: tuple[Kind, ...] = "op", "call", "range"
    kind = next((kind for kind in kinds if found.of(kind).any()), kinds[0])
    return kind, np.flatnonzero(found.of(kind))


def match_number(found: Focus, pick: Pick | None) -> int | None:
    """From 0."""
    kind, rows = matches(found)
    return int(np.searchsorted(rows, pick.row)) if pick and pick.kind == kind and pick.row in rows else None


def reveal(timeline: Timeline, place: Place, pick: Pick) -> Place:
    """Selects it, and moves no further than it must: in this view, to its replay, or to the whole recording."""
    number = timeline.replay_for(timeline.bar(pick)["at_ns"])
    for there in (place, Place(replay=number, find=place.find), Place(whole=True, find=place.find)):
        view = timeline.view(there)
        if span := _span(timeline, view, pick):
            return replace(there, pick=pick, window_us=_showing(span, there.window_us or view.window_us))
    return place


def _showing(span: Window, window_us: Window) -> Window:
    length_us, width_us = max(span[1] - span[0], 0.1), window_us[1] - window_us[0]
    if not _SMALLEST_SHARE * width_us <= length_us <= width_us:
        margin_us = length_us * (_CONTEXT if length_us < width_us else 0.1)
        return padded(round((span[0] - margin_us) * 1e3), round((span[1] + margin_us) * 1e3))
    if window_us[0] <= span[0] and span[1] <= window_us[1]:
        return window_us
    return (sum(span) - width_us) / 2, (sum(span) + width_us) / 2


def _span(timeline: Timeline, view: View, pick: Pick) -> Window | None:
    bar = timeline.bar(pick)
    for panel in view.panels:
        if panel.start_ns <= bar["at_ns"] <= panel.end_ns:
            return (bar["start_ns"] - panel.origin_ns) / 1e3, (bar["end_ns"] - panel.origin_ns) / 1e3
    return None


def _to_any(timeline: Timeline, place: Place, among: Focus) -> Place:
    """One in the window is best, then one in the view, then the first."""
    view = timeline.view(place)
    low_us, high_us = place.window_us or view.window_us
    near = _covered(timeline.layout(view).bars, among)
    seen = near[(near["end_ns"] >= low_us * 1e3) & (near["start_ns"] <= high_us * 1e3)]
    bars = seen if len(seen) else near if len(near) else _covered(timeline.bars, among)
    if bars.empty:
        return place
    return reveal(timeline, place, Pick(KINDS[int(bars["track"].iloc[0])], int(bars["row"].iloc[0])))


def _covered(bars: pd.DataFrame, among: Focus) -> pd.DataFrame:
    return bars.take(np.flatnonzero(among.covers(bars) & (bars["track"].to_numpy() != Track.MISSING)))


def _about(timeline: Timeline, finding: Finding) -> Focus | None:
    recording, roles = timeline.recording, timeline.accounting.op_role
    ops, calls = recording.ops, recording.calls
    if finding.at_ns is not None and len(rows := np.flatnonzero(ops["start_ns"] == finding.at_ns)):
        alike = (ops["name"] == ops["name"][rows[0]]) & (ops["site"] == ops["site"][rows[0]])
        return _only(timeline, ops=alike & (roles == roles[rows[0]]))
    sites = [site.id for site in recording.sites.values() if (site.file, site.line) == (finding.file, finding.line)]
    if (of_line := np.isin(ops["site"], sites)).any():
        # The fault is in what the graph does with this line, so its eager runs come last.
        faulty = of_line & (roles != Role.EAGER)
        return _only(timeline, ops=faulty if faulty.any() else of_line)
    launches = (calls["kind"] == CallKind.GRAPH_LAUNCH) & (calls["graph"] == (finding.graph or -1))
    found = next((mask for mask in (np.isin(calls["site"], sites), launches) if mask.any()), None)
    return None if found is None else _only(timeline, calls=found)


def _only(timeline: Timeline, **masks: Any) -> Focus:
    nothing = {name: np.zeros(len(getattr(timeline.recording, name)), bool) for name in ("ops", "calls", "ranges")}
    return Focus(**nothing | masks)
