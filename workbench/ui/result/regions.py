"""The Regions page: choosing a run with a plan, planning another, and marking operators unsafe."""

from pathlib import PurePath

import streamlit as st

from workbench.formats.rendering.markup import faint, pill, quoting
from workbench.records.config import Config
from workbench.records.events import Regions
from workbench.records.plan import Plan
from workbench.records.run import Run
from workbench.ui.launch.config_files import save_form
from workbench.ui.shell import links
from workbench.ui.shell.blocks import show_blocks
from workbench.ui.shell.markup import notice, show
from workbench.ui.shell.pickers import linked_choice
from workbench.ui.shell.session import lab, read, reported, view_of
from workbench.ui.shell.starting import start_once
from workbench.views import words

_REFRESH_S = 0.5
_MOST_RUNS = 2000


def pick_run() -> Run | None:
    """The run in the link, or else the latest that has a plan."""
    known = [*lab().runs.outlines(text="graph=regions", limit=_MOST_RUNS), *lab().runs.recorded(text="graph=regions")]
    runs = {run.id: run for run in known if run.config and run.config.graph == "regions"}
    run = None
    if wanted := st.query_params.get("run") or next(iter(runs), None):
        with reported():
            run = lab().runs.get(wanted)
            runs[run.id] = run
    if runs:
        linked_choice("Run", {key: words.one_line(each) for key, each in runs.items()}, "run", run.id if run else None)
    elif not wanted:
        st.info("No run has a plan yet. Plan an experiment above, or run one with the regions mode.")
    return run


def plan_another() -> None:
    with st.popover("Plan an experiment", icon=":material/add:", disabled=lab().read_only):
        name = st.selectbox("Experiment", [each.name for each in lab().catalogue.experiments()], key="plan-experiment")
        if st.button("Plan", key="plan", type="primary") and name:
            with reported():
                _open(start_once(name, lambda: [lab().jobs.plan(lab().catalogue.resolve(name))]))


def show_run(run: Run) -> None:
    if not run.finished:
        return _waiting(run.id)
    if (regions := read(run.id)[0].last(Regions)) is None:
        return notice("caution", quoting(run.error or "This run has no plan. Run it again with the regions mode."))
    show(faint(words.facts(run, lab().runs.is_recorded(run.id))))
    show_blocks(view_of(run).blocks_of("plan"), run.id)
    if run.config:
        _mark_unsafe(run, run.config, [entry.plan for entry in regions.report.entries if entry.plan])


@st.fragment(run_every=_REFRESH_S)
def _waiting(run_id: str) -> None:
    with reported():
        if (run := lab().runs.get(run_id)).finished:
            st.rerun()
        show(pill(f"{run.stage or 'Starting'}…", "info"))
        if st.button("Cancel", key="cancel", icon=":material/stop:", disabled=lab().read_only):
            lab().runs.cancel(run_id)


def _mark_unsafe(run: Run, config: Config, plans: list[Plan]) -> None:
    st.header("Mark operators unsafe", anchor=False)
    seen = {op.family for plan in plans for op in plan.trace.ops if op.kind == "operator"}
    chosen = st.multiselect(
        "These run eagerly, between regions. The choice is part of the new run's config.",
        sorted(seen | set(config.unsafe)),
        config.unsafe,
        key=f"unsafe-{run.id}",
    )
    config = config.model_copy(update={"unsafe": tuple(chosen)})
    with st.container(horizontal=True, vertical_alignment="center"):
        again = st.button("Run again", key="run-again", type="primary", disabled=lab().read_only)
        with st.popover("Save the config", icon=":material/save:"):
            save_form(config, f"{PurePath(config.experiment).stem}-regions")
        links.to_run(run.id, "Open the run")
    with reported():
        if again:
            _open(
                start_once(
                    config, lambda: [lab().jobs.plan(config)] if lab().jobs.gpu_problem() else lab().jobs.submit(config)
                )
            )


def _open(run_id: str) -> None:
    st.query_params["run"] = run_id
    st.rerun()
