"""The timeline's toolbar. Each control shows a part of the reader's `Place`, and moves it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import streamlit as st

from workbench.analysis.timeline import Place, Timeline, jumps
from workbench.analysis.timeline.place import LONGEST_SEARCH
from workbench.records.summary import Finding
from workbench.ui.exchange.share import show_link
from workbench.ui.timeline.position import Position

_ALIGNED, _WHOLE = "Calls aligned", "Whole recording"
_ZOOM_STEP = 2.5


def show_controls(timeline: Timeline, here: Position, run_id: str, findings: Sequence[Finding]) -> None:
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        if timeline.can_align:
            _view(timeline, here)
        if timeline.replays > 1:
            _replay(timeline, here)
        if placed := _placed(timeline, f"{run_id}-{timeline.recording.length}", findings):
            _findings(timeline, here, placed)
        _search(timeline, here)
        with st.container(horizontal=True, gap="xxsmall", width="content", wrap=False):
            _zoom(timeline, here)
            _link(here.place, run_id)


@st.cache_data(max_entries=64, show_spinner=False)
def _placed(_timeline: Timeline, state: str, findings: Sequence[Finding]) -> list[Finding]:
    """Cached, since each costs a pass over the recording. Streamlit does not hash a name with an underscore."""
    return [finding for finding in findings if jumps.has_place(_timeline, finding)]


def _bound(here: Position, name: str, value: object, move: Callable[[Any], Place]) -> dict[str, Any]:
    """Arguments for a widget that shows `value`."""
    key = f"{here.key}-{name}"
    if key not in st.session_state or st.session_state[key] != value:  # to set it each time would undo typing
        st.session_state[key] = value
    return {"key": key, "on_change": lambda: here.go(move(st.session_state[key])), "label_visibility": "collapsed"}


def _view(timeline: Timeline, here: Position) -> None:
    def move(name: str) -> Place:
        replay = None if name == _WHOLE else timeline.opening_place.replay
        return replace(here.place, whole=name == _WHOLE, replay=replay, window_us=None)

    shown = _WHOLE if here.place.whole else _ALIGNED
    st.segmented_control("View", (_ALIGNED, _WHOLE), required=True, **_bound(here, "view", shown, move))


def _replay(timeline: Timeline, here: Position) -> None:
    def move(number: int | None) -> Place:
        replay = min(number, timeline.replays) if number else timeline.opening_place.replay
        return Place(replay=replay, find=here.place.find)

    bound = _bound(here, "replay", here.place.replay, move)
    st.number_input(
        f"Go to {timeline.unit.lower()}", min_value=1, value=None, placeholder=f"{timeline.unit}…", width=140, **bound
    )


def _findings(timeline: Timeline, here: Position, findings: Sequence[Finding]) -> None:
    def move(index: int | None) -> Place:
        return here.place if index is None else jumps.to_finding(timeline, here.place, findings[index])

    def title(index: int) -> str:
        finding = findings[index]
        return finding.code + (f" · {PurePath(finding.file).name}:{finding.line}" if finding.file else "")

    bound = _bound(here, "finding", None, move)
    options = range(len(findings))
    st.selectbox("Go to finding", options, None, title, placeholder="Go to finding…", width=190, **bound)


def _search(timeline: Timeline, here: Position) -> None:
    def move(text: str) -> Place:
        return jumps.to_match(timeline, replace(here.place, find=text[:LONGEST_SEARCH], pick=None), 0)

    bound = _bound(here, "find", here.place.find, move)
    st.text_input("Find a kernel", placeholder="Find a kernel…", icon=":material/search:", width=190, **bound)


def _zoom(timeline: Timeline, here: Position) -> None:
    for way, factor in {"in": _ZOOM_STEP, "out": 1 / _ZOOM_STEP}.items():
        move = functools.partial(jumps.zoomed, timeline, factor=factor)
        move_button(here, way, "", move, icon=f":material/zoom_{way}:", help=f"Zoom {way}")
    move_button(here, "fit", "Fit all", lambda place: replace(place, window_us=timeline.extent(timeline.view(place))))
    move_button(here, "reset", "Reset zoom", lambda place: replace(place, window_us=None))


def move_button(here: Position, name: str, label: str, move: Callable[[Place], Place], **style: Any) -> None:
    st.button(label, key=f"{here.key}-{name}", on_click=lambda: here.go(move(here.place)), **style)


def _link(place: Place, run_id: str) -> None:
    with st.popover("Share view"):
        st.caption("This link restores the view, zoom, selection and search.")
        show_link({"run": run_id} | place.query())
