"""Choose an experiment or a plain program and its settings, run it, and watch."""

import streamlit as st

from workbench.records.config import Config, ProgramConfig
from workbench.ui.launch import button, config_files, form, new_experiment, program
from workbench.ui.result.page import show_run

program.resume()
form.resume()
tools, problem = st.container(horizontal=True), st.container()
config: Config | ProgramConfig | None
with st.sidebar:
    picked = form.pick_experiment()
    top = st.container()
    if picked.is_program:
        config, label = program.edit_config(picked, problem), form.edit_label()
        with top:
            program.show_button(config, label)
        program.remember(picked)
    else:
        config, label = form.edit_config(picked, problem), form.edit_label()
        with top:
            button.show_button(config, label)
        form.remember(picked)

with tools:
    new_experiment.show_menu(picked)
    config_files.show_controls(config)
    if run_id := st.query_params.get("run"):
        button.show_folded_description(picked)
if isinstance(config, ProgramConfig):
    program.show_obstacle()
else:
    button.show_obstacle(config, picked)
if run_id:
    show_run(run_id)
else:
    button.show_description(picked)
    (program if picked.is_program else button).show_earlier(picked)
