"""Runs side by side: `/compare?run=ID&run=ID`."""

import streamlit as st

from workbench.ui.history import compare
from workbench.ui.shell import links

st.title("Compare", anchor=False)
if runs := compare.pick_runs():
    compare.show_comparison(runs)
else:
    st.info("Choose runs above, or tick them in the history. The first is the baseline.")
    st.page_link(links.HISTORY, icon=":material/history:")
