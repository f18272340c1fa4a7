"""The Clocks page: making a calibration, and asking one about a kernel."""

import streamlit as st

from workbench.formats.rendering.markup import faint, quoting
from workbench.records.errors import BadInput
from workbench.records.run import Run
from workbench.ui.shell.markup import notice, show
from workbench.ui.shell.session import lab, read, reported
from workbench.ui.shell.starting import start_once
from workbench.views.calibration import advice_for


def show_button() -> None:
    obstacle = "This app is read-only." if lab().read_only else lab().jobs.gpu_problem()
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        pressed = st.button("Calibrate this GPU", key="calibrate", type="primary", disabled=bool(obstacle))
        if obstacle:
            show(faint(quoting(obstacle)))
    if pressed:
        with reported():
            st.query_params["run"] = start_once("calibration", lambda: [lab().jobs.calibrate()])


def linked_calibration() -> Run | None:
    """That which the address names, or else the newest."""
    if not (run_id := st.query_params.get("run")):
        return lab().runs.calibration()
    if (run := lab().runs.get(run_id)).kind != "calibration":
        raise BadInput(f"Run {run.id}, of {run.name}, is not a calibration. It opens at `/result?run={run.id}`.")
    return run


@st.fragment
def ask_about_a_kernel(run_id: str) -> None:
    with reported(), st.container(horizontal=True, vertical_alignment="center", wrap=False):
        length_us = st.number_input("Length of your kernel (µs)", 0.0, 1e9, 10.0, 1.0, "%g", "kernel-us", width=190)
        if advice := advice_for(read(run_id)[0], length_us):
            notice("info", quoting(advice))
