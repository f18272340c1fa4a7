"""A sweep: its progress, eager against the graph, and the choice of one point."""

from collections.abc import Sequence

import streamlit as st

from workbench.analysis import sweeps
from workbench.charts.sweep import sweep_chart
from workbench.records.run import Run
from workbench.ui.shell import links, words
from workbench.ui.shell.markup import faint, pill, show, tag
from workbench.ui.shell.session import lab, reported

_REFRESH_S = 1.0
_MOST_CURVES = 6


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
    recorded = lab().runs.recorded(sweep=run.sweep) if run.finished else []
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
    if failed := [point for point in points if point.status != "done"]:
        show(*(tag("div", pill(*words.outcome(point)), words.settings(point), faint(point.error)) for point in failed))
    if not parameters or method is None:
        return
    methods = list(dict.fromkeys(timing.method for point in points for timing in point.summary.timings))
    recordings = [lab().runs.recording(point.id) for point in points]
    with st.expander("The sweep: eager against the graph", expanded=_is_numeric(points, parameters)):
        with st.container(horizontal=True):
            parameter = st.selectbox("Across", parameters, width=220) if len(parameters) > 1 else parameters[0]
            method = st.selectbox("Timing method", methods, methods.index(method), width=220)
        curves = [c for c in sweeps.curves(points, recordings, parameter, method) if any(p.eager for p in c.points)]
        for curve in curves[:_MOST_CURVES]:
            others = ", ".join(f"{name}={value}" for name, value in curve.others.items())
            show(faint(others), *(tag("b", sweeps.describe(each, parameter), " ") for each in curve.crossovers))
            st.altair_chart(sweep_chart(curve, parameter, method), width="stretch")
        left_out = f" {len(curves) - _MOST_CURVES} more combinations are not drawn." * (len(curves) > _MOST_CURVES)
        st.caption(f"By `wall`, `wall-batch` and `event`, the graph's time includes its input copies.{left_out}")


def _is_numeric(points: Sequence[Run], parameters: Sequence[str]) -> bool:
    """A sweep over a size is about its curve. One over a choice is about each point's verdict."""
    values = (point.config.params.get(parameters[0]) for point in points if point.config)
    return not any(isinstance(value, str | bool) for value in values)


def _pick_point(run: Run, points: Sequence[Run]) -> None:
    swept = sweeps.swept(points)
    labels = {point.id: words.settings(point, only=swept) or point.id for point in points}
    chosen = st.selectbox(
        f"This page shows one of the sweep's {len(points)} runs",
        labels,
        list(labels).index(run.id),
        format_func=labels.__getitem__,
    )
    if chosen != run.id:
        st.query_params["run"] = chosen
        st.rerun()
