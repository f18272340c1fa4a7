"""The fault gallery: `/faults?fault=NAME`."""

import streamlit as st

from workbench.ui.demos import gallery
from workbench.ui.shell.session import lab

st.title("Faults", anchor=False)
st.caption("Each way that a CUDA graph goes wrong, as a broken step beside its repair. All were run on a real GPU.")
if twins := lab().runs.gallery():
    if picked := gallery.pick_fault(twins):
        gallery.show_twins(picked)
    st.header("Which check catches which fault", anchor=False)
    gallery.show_checks(twins)
else:
    st.info("This installation has no recordings in `experiments/faults/recorded/`. Run a fault on the Run page.")
