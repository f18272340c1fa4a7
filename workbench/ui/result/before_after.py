"""A run beside an earlier one: that which the address names as `before`, or else the last of its experiment."""

from collections.abc import Mapping

import streamlit as st

from workbench.lab.pairs import earlier_run, is_captured, toggled
from workbench.records.run import Run
from workbench.ui.shell import links
from workbench.ui.shell.blocks import show_blocks
from workbench.ui.shell.session import lab, reported
from workbench.views.pair import pair_blocks


def show_before_and_after(run: Run) -> None:
    named = st.query_params.get("before")
    with reported():
        before = lab().runs.get(named) if named else earlier_run(lab().runs, run)
        if run.status != "done" or run.config is None:
            return
        if before is None or before.id == run.id:
            if not is_captured(run) and not run.sweep and not lab().jobs.gpu_problem():
                st.caption("Turn capture on and run it again, and the two runs will be shown side by side.")
            return
        if toggled(before, run):
            off, on = sorted((before, run), key=is_captured)
            title, sides = "capture off and on", {"Capture off": off, "Capture on": on}
        else:
            title, sides = "beside an earlier run", {"Before": before, "After": run}
        with st.expander(f"**Before and after:** {title}", expanded=bool(named) or toggled(before, run)):
            _pair(sides, run)


def _pair(sides: Mapping[str, Run], shown: Run) -> None:
    ids = [run.id for run in sides.values()]
    show_blocks(pair_blocks(sides, lab().runs.compare(ids), shown.id), "pair")
    with st.container(horizontal=True):
        links.to_comparison(ids, "Compare them in full")
        links.to_run(next(run_id for run_id in ids if run_id != shown.id), "Open the other run")
