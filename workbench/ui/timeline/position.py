"""Where this browser is in a run's timeline. Widgets, clicks, zooms and links all change one `Place`."""

from dataclasses import dataclass, field, replace

import streamlit as st

from workbench.analysis.timeline import Pick, Place, Timeline, Window, jumps
from workbench.analysis.timeline.place import QUERY_KEYS, window
from workbench.charts.timeline import PICKED, ZOOM


@dataclass
class Position:
    key: str
    place: Place = field(default_factory=Place)
    opened_us: Window | None = None  # where the present chart began; the browser has moved it since
    charts: int = 0
    link: dict[str, str] = field(default_factory=dict)
    arrived: bool = False  # by a link, in this run of the script

    @property
    def chart_key(self) -> str:
        return f"{self.key}-chart-{self.charts}"

    def go(self, place: Place) -> None:
        """Python cannot set a chart's zoom. Another key makes another chart, which starts where it is told to."""
        self.place, self.opened_us, self.charts = place, place.window_us, self.charts + 1

    def follow_chart(self) -> None:
        """The browser sends only the selections that the reader has changed. Until it does, all are given as empty."""
        selection = st.session_state.get(self.chart_key, {}).get("selection", {})
        if selection == {ZOOM: {}, PICKED: {}}:
            return
        if edges := selection.get(ZOOM, {}).get("start_us"):
            self.place = replace(self.place, window_us=window(min(edges), max(edges)) or self.place.window_us)
        if PICKED in selection:
            clicked = selection[PICKED] or [{}]
            self.place = replace(self.place, pick=Pick.parse(clicked[0].get("id")))


def position(timeline: Timeline, key: str, run_id: str = "") -> Position:
    """A link to the run is followed once, so that the reader can move on from it."""
    here: Position = st.session_state.setdefault(f"{key}-position", Position(key, timeline.opening_place))
    named = st.query_params.get("run", "")
    ours = named and run_id.startswith(named)
    link = {name: st.query_params[name] for name in QUERY_KEYS if ours and name in st.query_params}
    here.arrived = bool(link) and link != here.link
    if here.arrived:
        here.go(jumps.checked(timeline, Place.parse(link)))
    elif here.chart_key not in st.session_state:  # Streamlit forgets a chart's zoom once another page is shown
        here.opened_us = here.place.window_us
    else:
        here.follow_chart()
    here.link = link
    return here
