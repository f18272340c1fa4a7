"""The step report, with a choice of the range that is one step. The address holds that choice."""

import streamlit as st

from workbench.analysis.steps.profile import range_names
from workbench.analysis.timeline.place import QUERY_KEYS
from workbench.records.run import Run
from workbench.ui.shell.blocks import show_blocks
from workbench.ui.shell.markup import label
from workbench.ui.shell.session import read, reported, view_of
from workbench.views.blocks import Section

_KEY = "range"


def chosen_range(run: Run) -> str:
    """One that the run lacks is reported, and the steps are then found as usual."""
    with reported():
        if step := st.query_params.get(_KEY, ""):
            view_of(run, step)
        return step
    return ""


def show_steps(run: Run, section: Section, step: str) -> None:
    known = st.session_state.get("ranges", ("", []))
    st.session_state["ranges"] = known = known if known[0] == run.id else (run.id, range_names(read(run.id)[0]))
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.header(label(section.title), anchor=False)
        if names := list(dict.fromkeys(filter(None, [*known[1], step]))):
            st.session_state["step-range"] = step
            st.selectbox(
                "One step is",
                ["", *names],
                format_func=lambda name: name or "found automatically",
                key="step-range",
                on_change=_choose,
                width=280,
            )
    show_blocks(section.blocks, f"{run.id}-{section.key}")


def _choose() -> None:
    for key in (_KEY, *QUERY_KEYS):
        st.query_params.pop(key, None)
    if step := st.session_state["step-range"]:
        st.query_params[_KEY] = step
