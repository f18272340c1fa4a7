"""Adding an experiment from a template. The browser gives a name and a choice; the code is edited on disk."""

import streamlit as st

from workbench.catalogue.templates import CPU_TEMPLATE, TEMPLATES
from workbench.lab import Experiment
from workbench.ui.launch import form
from workbench.ui.shell.session import lab, reported

_COPY = "a copy of the experiment that is picked now"


def open_menu() -> None:
    st.query_params["new"] = "1"


def show_menu(picked: Experiment) -> None:
    # A new key closes the menu once its work is done.
    key = f"new-menu-{picked.name}"
    if st.query_params.pop("new", None) and not lab().read_only:
        st.session_state[key] = True
    with st.popover("New experiment", icon=":material/add:", key=key, disabled=lab().read_only, on_change="rerun"):
        with st.form("new", border=False):
            name = st.text_input("Name of the new experiment", placeholder="my_step", key="new-name")
            uses = {
                **TEMPLATES,
                **({picked.name: _COPY} if picked.path.suffix == ".py" and not picked.is_program else {}),
            }
            first = list(uses).index(CPU_TEMPLATE) if lab().jobs.gpu_problem() else 0
            template = st.radio("Start from", uses, first, format_func=uses.__getitem__, key="new-template")
            pressed = st.form_submit_button("Create", key="new-create", type="primary")
        st.caption("It writes one Python file to your folder, for you to edit. So does `workbench new NAME`.")
        if pressed:
            with reported():
                _create(name, template)


def _create(name: str, template: str) -> None:
    config = lab().catalogue.resolve(lab().catalogue.new_experiment(name, template).name)
    form.use(form.for_cpu(config) if template == CPU_TEMPLATE else config)
