"""The Run page for a plain program: the browser picks it from the catalogue, and gives only its arguments."""

import contextlib
import shlex

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from workbench.formats.rendering.markup import faint, quoting, tag
from workbench.lab import Experiment
from workbench.records.config import ProgramConfig
from workbench.records.errors import BadInput
from workbench.records.events import Intent
from workbench.records.secrets import is_secret_name
from workbench.ui.history.listing import show_list
from workbench.ui.shell import drafts
from workbench.ui.shell.drafts import remembered
from workbench.ui.shell.markup import notice, show
from workbench.ui.shell.session import lab, reported
from workbench.ui.shell.starting import start_once

_EARLIER_RUNS = 5
_READ_ONLY = "This app is read-only. Start your own with `workbench app` to run programs."
_ARGUMENTS_HELP = "As after the script's name in a terminal. Quote one that holds a space. No shell expands them."
_VERIFY_HELP = "Also runs the captured code eagerly at chosen replays, undoes that, and compares it with the replay."


def use(config: ProgramConfig) -> None:
    """Draws the Run page anew, with this config in the form and no run."""
    if config.program not in {each.name for each in lab().catalogue.programs()}:
        raise BadInput(f"{config.program} is not a program of the catalogue. Run it with `workbench run CONFIG.toml`.")
    st.session_state["filled-program"] = config
    st.query_params.clear()
    st.rerun()


def resume() -> None:
    """Before the picker is drawn. A page that is reloaded with nothing typed gets the settings of the run it shows."""
    is_new = not {"experiment", "filled"} & st.session_state.keys() and not drafts.kept("form")
    if config := st.session_state.pop("filled-program", None) or (is_new and _of_linked_run()):
        st.session_state.update(_values(config))


def edit_config(program: Experiment, problem: DeltaGenerator) -> ProgramConfig | None:
    """None, after saying why in `problem`, if the widgets do not make a valid config."""
    keys = _keys(program.name)
    arguments = st.text_input("Arguments", placeholder="None", help=_ARGUMENTS_HELP, live=True, **remembered(keys[0]))
    verify = st.toggle("Verify replays against eager", help=_VERIFY_HELP, **remembered(keys[1]))
    with problem, reported():
        return lab().catalogue.resolve_program(program.name, arguments, verify=verify)
    return None


def remember(program: Experiment) -> None:
    """Whoever is sent this page's address gets the draft, so arguments that may hold a secret are left out."""
    arguments, verify = _keys(program.name)
    typed = {key: st.session_state[key] for key in ("experiment", "label", arguments, verify)}
    if "://" in typed[arguments] or any(is_secret_name(word.partition("=")[0]) for word in typed[arguments].split()):
        del typed[arguments]
    drafts.keep("form", typed)


def show_button(config: ProgramConfig | None, label: str) -> None:
    blocked = config is None or _obstacle() is not None
    pressed = st.button(
        "Run", key="start", type="primary", icon=":material/play_arrow:", width="stretch", disabled=blocked
    )
    if pressed and config:
        with reported():
            run_id = start_once((config, label), lambda: [lab().jobs.submit_program(config, label)])
            st.query_params.from_dict({"run": run_id})


def show_obstacle() -> None:
    if reason := _obstacle():
        notice("caution", tag("div", tag("b", "This cannot run here. "), quoting(reason)))


def show_earlier(program: Experiment) -> None:
    show(faint("A plain program is watched as it stands, in every process that it starts, and is not timed."))
    if runs := lab().runs.find(name=program.path.name, kind="watch", limit=_EARLIER_RUNS):
        st.subheader("Your latest runs of it", anchor=False)
        show_list(runs)


def _obstacle() -> str | None:
    return _READ_ONLY if lab().read_only else lab().jobs.watch_problem()


def _keys(name: str) -> tuple[str, str]:
    return f"arguments-{name}", f"verify-{name}"


def _values(config: ProgramConfig) -> dict[str, object]:
    arguments, verify = _keys(config.program)
    return {"experiment": config.program, arguments: shlex.join(config.arguments), verify: config.verify}


def _of_linked_run() -> ProgramConfig | None:
    with contextlib.suppress(BadInput):  # the run's own view says so if it is gone
        if (run_id := st.query_params.get("run")) and (command := lab().runs.get(run_id).command):
            for program in (each for each in lab().catalogue.programs() if str(each.path) == command[0]):
                intent = lab().runs.recording(run_id).last(Intent)
                return ProgramConfig(program=program.name, arguments=command[1:], verify=bool(intent and intent.verify))
    return None
