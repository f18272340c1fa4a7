"""Choose an experiment and its settings, run it, and watch."""

import streamlit as st

from workbench.ui.launch import button as launch
from workbench.ui.launch import config_files, form, new_experiment
from workbench.ui.result.page import show_run

form.resume()
tools, problem = st.container(horizontal=True), st.container()
with st.sidebar:
    experiment = form.pick_experiment()
    button = st.container()
    config = form.edit_config(experiment, problem)
    label = form.edit_label()
    with button:
        launch.show_button(config, label)
    form.remember(experiment)

with tools:
    new_experiment.show_menu(experiment)
    config_files.show_controls(config)
    if run_id := st.query_params.get("run"):
        launch.show_folded_description(experiment)
launch.show_obstacle(config, experiment)
if run_id:
    show_run(run_id)
else:
    launch.show_description(experiment)
    launch.show_earlier(experiment)
