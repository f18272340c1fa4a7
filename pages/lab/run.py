"""Choose an experiment and its settings, run it, and watch."""

import streamlit as st

from workbench.ui.launch import button, config_files, form, new_experiment
from workbench.ui.result.page import show_run

form.resume()
tools, problem = st.container(horizontal=True), st.container()
with st.sidebar:
    experiment = form.pick_experiment()
    top = st.container()
    config = form.edit_config(experiment, problem)
    label = form.edit_label()
    with top:
        button.show_button(config, label)
    form.remember(experiment)

with tools:
    new_experiment.show_menu(experiment)
    config_files.show_controls(config)
    if run_id := st.query_params.get("run"):
        button.show_folded_description(experiment)
button.show_obstacle(config, experiment)
if run_id:
    show_run(run_id)
else:
    button.show_description(experiment)
    button.show_earlier(experiment)
