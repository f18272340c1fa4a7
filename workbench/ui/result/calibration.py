"""A calibration: each timing method's floor and error."""

import streamlit as st

from workbench.analysis.calibration import calibration
from workbench.analysis.methods import METHOD_NOTES
from workbench.analysis.words import microseconds
from workbench.charts.calibration import calibration_chart
from workbench.records.recording import Recording
from workbench.ui.shell.markup import faint, quoting, show, table, tag
from workbench.ui.shell.session import lab, reported
from workbench.ui.shell.starting import start_once

_WAYS = {"eager": "Launched directly", "capture": "Replayed from a graph"}


def show_button() -> None:
    obstacle = "This app is read-only." if lab().read_only else lab().jobs.gpu_problem()
    if st.button("Calibrate this GPU", key="calibrate", type="primary", disabled=bool(obstacle)):
        with reported():
            st.query_params["run"] = start_once("calibration", lambda: [lab().jobs.calibrate()])
    if obstacle:
        show(faint(quoting(obstacle)))


def show_calibration(recording: Recording) -> None:
    if not (rows := calibration(recording)):
        return
    by_method: dict[str, dict[str, object]] = {}
    for row in rows:
        floor = "–" if row.floor_us is None else microseconds(row.floor_us)
        longest = row.points[-1]
        error = faint(f"error {longest.error_us:+.2f} µs at {longest.spin_us:g} µs")
        by_method.setdefault(row.method, {})[row.mode] = tag("div", tag("b", floor), error)
    cells = [
        [
            tag("b", method),
            *(by_method[method].get(mode, "–") for mode in _WAYS),
            tag("div", note.includes, faint(note.believe)),
        ]
        for method, note in METHOD_NOTES.items()
        if method in by_method
    ]
    show(table(["Method", "Floor, direct", "Floor, replayed", "What it includes, and when to believe it"], cells))
    st.caption("The floor is the reading for a kernel that does nothing. Compare marks a time that is mostly floor.")
    errors_us = [0.0, *(point.error_us for row in rows for point in row.points)]
    for column, (mode, title) in zip(st.columns(2, gap="large"), _WAYS.items(), strict=True):
        if own := [row for row in rows if row.mode == mode]:
            column.subheader(title, anchor=False)
            column.altair_chart(calibration_chart(own, (min(errors_us), max(errors_us))), width="stretch")
