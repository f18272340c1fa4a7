"""Every stored run."""

import streamlit as st

from workbench.ui.history import filters, table
from workbench.ui.history.listing import show_recorded
from workbench.ui.shell import links
from workbench.ui.shell.markup import notice
from workbench.ui.shell.session import lab

st.title("History", anchor=False)
if deleted := st.session_state.pop("deleted", None):
    notice("good", deleted)
if lab().runs.count():
    table.show_runs(filters.pick_filters())
else:
    st.info("Nothing is stored yet. Every run from the Run page or from `workbench run` will be kept here.")
    st.page_link(links.RUN, label="Run an experiment", icon=":material/play_arrow:")
    st.header("Recorded runs", anchor=False)
    show_recorded(lab().runs.recorded())
