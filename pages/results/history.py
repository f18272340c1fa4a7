"""Every stored run."""

import streamlit as st

from workbench.ui.history import table
from workbench.ui.history.listing import show_recorded
from workbench.ui.shell import links
from workbench.ui.shell.session import lab

st.title("History", anchor=False)
if lab().runs.count():
    table.show_runs(table.pick_filters())
else:
    st.info("Nothing is stored yet. Every run from the Run page or from `workbench run` will be kept here.")
    st.page_link(links.RUN, label="Run an experiment", icon=":material/play_arrow:")
    st.header("Recorded runs", anchor=False)
    show_recorded(lab().runs.recorded())
