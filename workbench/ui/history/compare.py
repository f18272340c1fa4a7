"""Choosing runs, and setting them side by side."""

from collections.abc import Sequence

import streamlit as st

from workbench.formats.rendering.markup import quoting, tag
from workbench.records.errors import BadInput
from workbench.records.run import Run
from workbench.ui.demos.story import twins
from workbench.ui.shell import links
from workbench.ui.shell.blocks import show_blocks, show_section
from workbench.ui.shell.markup import notice
from workbench.ui.shell.pickers import offered_runs
from workbench.ui.shell.session import lab
from workbench.views.comparison import MOST_COMPARED, SideBySide, comparison_view

_RECENT = 50


def pick_runs() -> list[Run]:
    """The address holds the choice, so that a comparison has a link. With none there, it opens on a likely pair."""
    if "run" not in st.query_params and st.session_state.get("compared") != []:
        st.query_params.from_dict({"run": [run.id for run in _likely()]})
    chosen, problems = _linked()
    labels = offered_runs("compared", chosen)
    st.session_state["compared"] = [run.id for run in chosen]
    st.multiselect(
        "Runs to compare. The first is the baseline.",
        labels,
        format_func=labels.__getitem__,
        max_selections=MOST_COMPARED,
        key="compared",
        on_change=lambda: st.query_params.from_dict({"run": st.session_state["compared"]}),
    )
    if problems:  # the address keeps those runs until the choice is changed, so that a reload says the same
        notice("bad", *(tag("div", quoting(problem)) for problem in problems))
    return chosen


def _linked() -> tuple[list[Run], list[str]]:
    runs, problems = {}, []
    for index, run_id in enumerate(named := st.query_params.get_all("run")):
        try:
            run = lab().runs.get(run_id)
            runs[run.id] = run
        except BadInput as error:
            baseline = " It was this link's baseline, so any ratios below are against another run."
            problems.append(str(error) + baseline * (index == 0 and len(named) > 1))
    if len(runs) > MOST_COMPARED:
        problems.append(f"Only the first {MOST_COMPARED} of the {len(runs)} runs are compared.")
    return list(runs.values())[:MOST_COMPARED], problems


def _likely() -> list[Run]:
    """The latest timed run, after the one before it of the same experiment; else the recorded fault and its fix."""
    if timed := [run for run in lab().runs.find(kind="experiment", limit=_RECENT) if run.summary.timings]:
        return [run for run in timed if run.name == timed[0].name][1::-1]
    return [run for run in reversed(twins(lab().runs.recorded())) if run]


def show_comparison(runs: Sequence[Run]) -> None:
    view = comparison_view(SideBySide(runs, lab().runs.compare([run.id for run in runs])))
    for run, card in zip(runs, view.lead, strict=True):
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            show_blocks([card], run.id)
            links.to_run(run.id)
    if len(runs) == 1:
        st.info("Add a second run above, or tick several in the history, to compare them.")
    for section in view.sections:
        show_section(section, "compared")
