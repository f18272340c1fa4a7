"""Every timing method against kernels of known length: the newest calibration, or `/clocks?run=ID`."""

import streamlit as st

from workbench.ui.result import calibration
from workbench.ui.result.page import show_run

st.title("Clocks", anchor=False)
st.caption("One and the same short kernel reads differently by each clock. A calibration shows by how much, and why.")
calibration.show_button()
if run := calibration.linked_calibration():
    show_run(run.id)
else:
    st.info("There is no calibration yet. Make one on a machine with a GPU, here or with `workbench calibrate`.")
