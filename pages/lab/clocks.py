"""Every timing method against kernels of known length: the newest calibration, or `/clocks?run=ID`."""

import streamlit as st

from workbench.ui.result import calibration
from workbench.ui.result.page import show_run
from workbench.ui.shell.session import lab

st.title("Clocks", anchor=False)
st.caption("One and the same short kernel reads differently by each clock. A calibration shows by how much, and why.")
calibration.show_button()
if run_id := st.query_params.get("run") or ((newest := lab().runs.calibration()) and newest.id):
    show_run(run_id)
else:
    st.info("There is no calibration yet. Make one on a machine with a GPU, here or with `workbench calibrate`.")
