"""How the transform splits a model, and why: `/regions?run=ID`."""

import streamlit as st

from workbench.ui.result import regions

with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"):
    st.title("Regions", anchor=False)
    regions.plan_another()
if run := regions.pick_run():
    regions.show_run(run)
