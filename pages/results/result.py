"""One run, by its link: `/result?run=ID`."""

import streamlit as st

from workbench.ui import links
from workbench.ui.result import show_run
from workbench.ui.session import lab, reported

run = None
if run_id := st.query_params.get("run"):
    with reported():
        run = lab().run(run_id)
else:
    st.info("This link names no run.")
if run:
    show_run(run.id)
else:
    st.page_link(links.HISTORY, label="Choose a run from the history", icon=":material/history:")
