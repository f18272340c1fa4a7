"""The timeline, and what follows it. The browser reports each zoom and click, and gets the marks that suit them."""

from dataclasses import replace

import pandas as pd
import streamlit as st

from workbench.analysis.timeline import Paint, Pick, Scene, Timeline, View, jumps
from workbench.analysis.timeline.facts import facts
from workbench.analysis.timeline.focus import picked_row
from workbench.analysis.words import count, microseconds
from workbench.charts.timeline import PICKED, ZOOM, scene_spec
from workbench.formats.rendering.html import HtmlRenderer
from workbench.formats.rendering.markup import faint, pill, tag
from workbench.records.events import TraceEnd
from workbench.ui.shell.markup import notice, show
from workbench.ui.shell.session import lab
from workbench.ui.timeline.controls import move_button, show_controls
from workbench.ui.timeline.graph import show_graph
from workbench.ui.timeline.position import Position, position
from workbench.views.blocks import Excerpt, Tone

_HINT = (
    "Ctrl + scroll to zoom, drag to pan, click a bar for its details. "
    "Tracing slows host calls, so take times from the clocks and not from the gaps here."
)
# Streamlit scrolls to an address's #anchor at once, before the findings above it have taken their room.
_SCROLL = """<script>{
  const wait = setInterval(() => {
    if (!document.querySelector("[class*=st-key-timeline-] .marks")) return;
    clearInterval(wait);
    document.getElementById("timeline")?.scrollIntoView();
  }, 100);
}</script>"""
_TONES: dict[Paint, Tone] = {
    Paint.EAGER: "info",
    Paint.IN_GRAPH: "good",
    Paint.PROLOGUE: "caution",
    Paint.DROPPED: "bad",
    Paint.MISSING: "bad",
}
_MATCHES = {"op": "GPU operation", "call": "host call", "range": "range"}


def show_timeline(timeline: Timeline, run_id: str) -> None:
    here = position(timeline, f"timeline-{run_id}", run_id)
    show_controls(timeline, here, run_id, lab().runs.get(run_id).summary.findings)
    with st.container():  # always there, so that the chart keeps its place in the page and is not made again
        _matches(timeline, here)
    view = timeline.view(here.place)
    with st.container():
        scene = _draw(timeline, view, here)
        with st.container(key=f"picked-{run_id}"):  # style.css keeps it in sight while the chart is
            _selected(timeline, here.place.pick)
    st.caption(f"{_counts(timeline, scene)} {_HINT}")
    _totals(view, scene, run_id)
    show_graph(timeline, here, run_id)
    if here.arrived:
        st.html(_SCROLL, unsafe_allow_javascript=True)


def draw(timeline: Timeline, view: View, key: str) -> None:
    """One view, without the controls."""
    here = position(timeline, key)
    _draw(timeline, view, here)
    _selected(timeline, here.place.pick)


def _draw(timeline: Timeline, view: View, here: Position) -> Scene:
    place = here.place
    lit = timeline.focus(place.pick, place.find)
    scene = timeline.scene(view, place.window_us, None if lit and lit.empty else lit)
    opened = replace(view, window_us=here.opened_us or view.window_us)
    # Streamlit keeps a chart's zoom across reruns only if it has both a key and `on_select`.
    st.vega_lite_chart(
        spec=scene_spec(opened, scene, place.pick, dark=st.context.theme.type == "dark"),
        alt="Timeline of host calls and GPU operations",
        key=here.chart_key,
        on_select="rerun",
        selection_mode=[ZOOM, PICKED],
        width="stretch",
    )
    return scene


def _matches(timeline: Timeline, here: Position) -> None:
    if (found := timeline.focus(find=here.place.find)) is None:
        return
    kind, rows = jumps.matches(found)
    if not len(rows):
        show(faint(f"No kernel, host call or range has “{here.place.find}” in its name. Try a shorter part of it."))
        return
    words = f"{count(len(rows), _MATCHES[kind])} named “{here.place.find}” in the recording"
    if kind == "op":
        ops = timeline.recording.ops
        words += f", {microseconds(int((ops['end_ns'][rows] - ops['start_ns'][rows]).sum()) / 1e3)} in all"
    at = jumps.match_number(found, here.place.pick)
    with st.container(horizontal=True, vertical_alignment="center", gap="xsmall"):
        move_button(here, "previous", "Previous", lambda place: jumps.to_match(timeline, place, -1))
        move_button(here, "next", "Next match", lambda place: jumps.to_match(timeline, place, 1))
        show(faint(words, "." if at is None else f". Match {at + 1:,} of {len(rows):,} is selected."))


def _selected(timeline: Timeline, pick: Pick | None) -> None:
    if pick is None or picked_row(timeline.recording, pick) is None:
        return
    known = facts(timeline, pick)
    tone = _TONES.get(known.paint, "plain")
    notice(
        tone,
        tag("div", pill(known.paint, tone) if known.paint != Paint.OTHER else "", tag("b", known.title)),
        tag("div", tag("code", known.full_name), style="signature") if known.full_name != known.title else "",
        tag("div", *(tag("div", faint(name), value) for name, value in known.values.items()), style="facts"),
        HtmlRenderer().block(Excerpt(known.excerpt, [known.line])),
    )


def _counts(timeline: Timeline, scene: Scene) -> str:
    """Of all that is not drawn, too."""
    recording, end = timeline.recording, timeline.recording.last(TraceEnd) or TraceEnd()
    hidden = {
        "outside it": scene.outside,
        "in other calls": len(recording.ops) + len(recording.calls) - scene.visible - scene.outside,
        "left out of the recording": end.omitted_ops + end.omitted_calls,
        "lost by the tracer": end.lost,
    }
    words = "".join(f", {number:,} {where}" for where, number in hidden.items() if number > 0)
    merged = " Neighbours are merged at this scale." * bool((scene.marks["count"] > 1).any())
    overlaid = f" Too deep to stack, and drawn over others: {count(scene.overlaid, 'bar')}." * bool(scene.overlaid)
    return f"{scene.visible:,} host calls and GPU operations in view{words}.{merged}{overlaid}"


def _totals(view: View, scene: Scene, run_id: str) -> None:
    section = st.expander("GPU operations in view", key=f"totals-{run_id}", on_change="rerun")
    if not section.open:
        return
    if scene.totals.empty:
        section.caption("No GPU work is in view. Press Reset zoom to go back to it.")
        return
    sums = scene.totals.groupby("panel", as_index=False)[["count", "total_us"]].sum().assign(name="Total", paint="")
    rows = pd.concat([sums, scene.totals]).sort_values("panel", kind="stable")[scene.totals.columns]
    titles = [panel.title.partition(", from ")[0] for panel in view.panels]
    section.dataframe(
        rows.assign(panel=[titles[panel] for panel in rows["panel"]], mean_us=rows["total_us"] / rows["count"]),
        hide_index=True,
        column_config={
            "panel": "Call",
            "name": "Operation",
            "paint": "Role",
            "count": st.column_config.NumberColumn("Count", format="localized"),
            "total_us": st.column_config.NumberColumn("Total (µs)", format="%,.2f"),
            "mean_us": st.column_config.NumberColumn("Mean (µs)", format="%,.2f"),
        },
    )
