"""A sweep: its progress, eager against the graph, and the choice of one point."""

from collections.abc import Sequence

import streamlit as st

from workbench.analysis import sweeps
from workbench.records.run import Run
from workbench.ui.shell import links
from workbench.ui.shell.blocks import show_blocks
from workbench.ui.shell.markup import label
from workbench.ui.shell.pickers import linked_choice
from workbench.ui.shell.session import lab, reported
from workbench.views import words
from workbench.views.sweep import sweep, sweep_title

_REFRESH_S = 1.0


def show_sweep(run: Run) -> None:
    if not run.sweep or len(points := _points(run)) < 2:
        return
    with st.container(border=True):
        if all(point.finished for point in points):
            _curves(points)
        else:
            _progress(run)
        with st.container(horizontal=True, vertical_alignment="bottom"):
            _pick_point(run, points)
            links.to_comparison([point.id for point in points], "Compare the points")


def _points(run: Run) -> list[Run]:
    """A demo may have copied some of a recorded sweep's points into the store."""
    recorded = lab().runs.recorded(sweep=run.sweep)
    found = {point.id: point for point in (*recorded, *lab().runs.find(sweep=run.sweep))}
    return sorted(found.values(), key=lambda point: point.created_at)


@st.fragment(run_every=_REFRESH_S)
def _progress(run: Run) -> None:
    with reported():
        points = _points(run)
        if (done := sum(point.finished for point in points)) == len(points):
            st.rerun()
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            st.progress(done / len(points), f"Sweep: {done} of {len(points)} points have ended")
            if st.button("Cancel the rest", key="cancel-sweep", disabled=lab().read_only):
                for point in points:
                    lab().runs.cancel(point.id)


def _curves(points: Sequence[Run]) -> None:
    parameters, method = sweeps.swept(points), sweeps.best_method(points)
    methods = list(dict.fromkeys(timing.method for point in points for timing in point.summary.timings))
    troubled = any(point.status != "done" for point in points)
    with st.expander(label(sweep_title(points)), troubled or (bool(parameters) and _is_numeric(points, parameters))):
        with st.container(horizontal=True):
            parameter = (
                st.selectbox("Across", parameters, width=220) if len(parameters) > 1 else next(iter(parameters), None)
            )
            if method and len(methods) > 1:
                method = st.selectbox("Timing method", methods, methods.index(method), width=220)
        recordings = [lab().runs.recording(point.id) for point in points]
        show_blocks(sweep(points, recordings, parameter, method).blocks, "sweep")


def _is_numeric(points: Sequence[Run], parameters: Sequence[str]) -> bool:
    """A sweep over a size is about its curve. One over a choice is about each point's verdict."""
    values = (point.config.params.get(parameters[0]) for point in points if point.config)
    return not any(isinstance(value, str | bool) for value in values)


def _pick_point(run: Run, points: Sequence[Run]) -> None:
    swept = sweeps.swept(points)
    labels = {point.id: words.settings(point, only=swept) or point.id for point in points}
    linked_choice(f"This page shows one of the sweep's {len(points)} runs", labels, "run", run.id)
