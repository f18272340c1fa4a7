"""Running a run again, from its experiment as it is on disk now. The source that the run kept is never executed."""

import streamlit as st

from workbench.formats.rendering.markup import faint, quoting
from workbench.lab.pairs import is_captured
from workbench.records.config import Config
from workbench.records.masking import masked_parameters
from workbench.records.run import Run
from workbench.ui.launch import form
from workbench.ui.launch.button import obstacle
from workbench.ui.shell import links
from workbench.ui.shell.markup import show
from workbench.ui.shell.session import lab, reported
from workbench.ui.shell.starting import start_once


def again_menu(run: Run | None) -> None:
    with st.popover("Run again", icon=":material/replay:", disabled=run is None or run.config is None):
        if run and run.config:
            _choices(run, run.config)


def _choices(run: Run, config: Config) -> None:
    if not lab().catalogue.has(config.experiment):
        message = f"{config.experiment} is not in the catalogue. In a terminal: `workbench rerun {run.id}`"
        return show(quoting(message))
    show(faint("It runs the experiment as it is on disk now, and shows the two runs side by side."))
    given = {name: _ask(name) for name in masked_parameters(config)}
    config = config.model_copy(update={"params": config.params | {name: text for name, text in given.items() if text}})
    other = config.model_copy(update={"graph": "off" if is_captured(run) else "capture"})
    choices = {"With the same settings": config, f"With capture {'off' if is_captured(run) else 'on'}": other}
    for index, (label, choice) in enumerate(choices.items()):
        if st.button(
            label,
            key=f"again-{index}",
            width="stretch",
            disabled=obstacle(choice) is not None or not all(given.values()),
        ):
            _start(run, choice)
    if st.button("Edit the settings first", key="again", width="stretch"):
        with reported():
            form.fill(config)
            st.switch_page(links.RUN, query_params={"before": run.id})
    if reason := obstacle(config) or obstacle(other):
        show(faint(quoting(reason)))


def _ask(name: str) -> str:
    return st.text_input(f"`{name}` (a secret, which was not stored)", key=f"again-secret-{name}", type="password")


def _start(run: Run, config: Config) -> None:
    with reported():
        form.fill(config)  # first, since it refuses a path, which an uploaded bundle could name
        run_id = start_once((config, ""), lambda: lab().jobs.submit(config))
        st.switch_page(links.RUN, query_params={"run": run_id, "before": run.id})
