"""What the workbench is for, told through a recorded fault."""

import streamlit as st

from workbench.ui.demos.story import show_story
from workbench.ui.history.listing import show_recorded
from workbench.ui.shell import links
from workbench.ui.shell.session import lab

if run_id := st.query_params.get("run"):
    st.switch_page(links.RESULT, query_params={"run": run_id})

can_run = not (lab().read_only or lab().jobs.gpu_problem())
with st.container(horizontal=True, vertical_alignment="center"):
    st.title("CUDA Graph Workbench", anchor=False, width="content")
    st.markdown("Is all the work in the graph, is the replay right, and is it faster?", width="content")
    if can_run:
        where = "the Ray cluster" if lab().jobs.remote else "this GPU"
        st.page_link(links.RUN, label=f"Run an experiment on {where}", icon=":material/play_arrow:")
    st.page_link(links.DEMOS, label="Play a demo", icon=":material/slideshow:")

show_story(lab().runs.recorded())
st.header("Try it on your own code", anchor=False)
if not can_run:
    st.caption("No GPU work can run here. The runs on this page were recorded on a real GPU.")
with st.container(horizontal=True):
    st.page_link(
        links.RUN, label="Start an experiment from a template", icon=":material/add:", query_params={"new": "1"}
    )
    st.page_link(links.IMPORT, label="Open a profiler trace", icon=":material/upload:")
    st.page_link(links.FAULTS, label="See the other ways that a graph goes wrong", icon=":material/bug_report:")
st.header("Recorded runs", anchor=False)
show_recorded(lab().runs.recorded())
