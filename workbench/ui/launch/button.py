"""The Run button, and what the Run page shows before it is pressed."""

import streamlit as st

from workbench.formats.rendering.markup import faint, quoting, tag
from workbench.lab import Experiment
from workbench.records.config import Config
from workbench.ui.history.listing import show_list
from workbench.ui.launch import form, new_experiment
from workbench.ui.shell.markup import notice, paragraphs, show
from workbench.ui.shell.session import lab, reported
from workbench.ui.shell.starting import start_once

_NO_DOCSTRING = "Give the file a docstring, and it will be shown here."
_EARLIER_RUNS = 5
_READ_ONLY = "This app is read-only. Start your own with `workbench app` to run experiments."
_WITHOUT_GPU = "A step on CPU tensors still runs here, with capture off."
_FOR_CPU = "Turns capture off and times by the wall clock. The step's own tensors must be on the CPU."


def show_button(config: Config | None, label: str) -> None:
    blocked = config is None or obstacle(config) is not None
    pressed = st.button(
        "Run", key="start", type="primary", icon=":material/play_arrow:", width="stretch", disabled=blocked
    )
    if lab().jobs.remote and not blocked:
        st.caption("It runs on the Ray cluster.")
    if pressed and config:
        with reported():
            # Only the first run after "Edit the settings first" is set beside the run that was edited.
            before = st.query_params.get("before") if "run" not in st.query_params else None
            run_id = start_once((config, label), lambda: lab().jobs.submit(config, label))
            st.query_params.from_dict({"run": run_id} | ({"before": before} if before else {}))


def show_obstacle(config: Config | None, experiment: Experiment) -> None:
    if config is None or not (reason := obstacle(config)):
        return
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        hint = faint(_WITHOUT_GPU * (not lab().read_only))
        notice("caution", tag("div", tag("b", "This cannot run here. "), quoting(reason)), hint)
        if lab().read_only:
            return
        if not experiment.on_cpu and config.params.get("device") != "cpu":
            st.button("Add a CPU experiment", key="add-cpu", on_click=new_experiment.open_menu)
        elif st.button("Use CPU settings", key="for-cpu", help=_FOR_CPU):
            form.use(form.for_cpu(config))


def obstacle(config: Config) -> str | None:
    """Why it cannot run here."""
    if lab().read_only:
        return _READ_ONLY
    return lab().jobs.gpu_problem() if config.needs_gpu else None


def show_description(experiment: Experiment) -> None:
    show(tag("div", experiment.name, style="name"), faint("Each run reads ", tag("code", experiment.path), " anew."))
    hint = (
        "Correct that file, and reload this page."
        if experiment.problem and not experiment.is_program
        else _NO_DOCSTRING
    )
    show(*paragraphs(experiment.description) or [faint(hint)])


def show_folded_description(experiment: Experiment) -> None:
    with st.popover("What to look for", icon=":material/info:"):
        show_description(experiment)


def show_earlier(experiment: Experiment) -> None:
    stored = lab().runs.find(name=experiment.name, limit=_EARLIER_RUNS)
    recorded = [run for run in lab().runs.recorded(name=experiment.name) if lab().runs.is_recorded(run.id)]
    for title, runs in (("Your latest runs of it", stored), ("Recorded runs of it", recorded)):
        if runs:
            st.subheader(title, anchor=False)
            show_list(runs)
    if not stored and not recorded and not experiment.problem:
        st.info("Set its parameters on the left and press Run. The result will fill in here as it goes.")
