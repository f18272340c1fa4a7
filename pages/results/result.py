"""One run, by its link: `/result?run=ID`."""

import streamlit as st

from workbench.ui.result.page import show_run
from workbench.ui.shell import links
from workbench.ui.shell.session import lab, reported

run = None
if run_id := st.query_params.get("run"):
    with reported():
        run = lab().runs.get(run_id)
else:
    st.info("This link names no run.")
if run:
    show_run(run.id)
else:
    st.page_link(links.HISTORY, label="Choose a run from the history", icon=":material/history:")
