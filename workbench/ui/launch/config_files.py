"""Saving, loading, uploading and downloading a config as TOML."""

from pathlib import PurePath

import streamlit as st

from workbench.records.config import Config, ProgramConfig
from workbench.ui.launch import form, program
from workbench.ui.shell.markup import notice
from workbench.ui.shell.session import lab, reported


def show_controls(config: Config | ProgramConfig | None) -> None:
    with st.popover("Save config", icon=":material/save:", disabled=config is None):
        if config:
            save_form(config, PurePath(config.experiment if isinstance(config, Config) else config.program).name)
    # A new key closes the menu once its work is done.
    with st.popover("Load config", icon=":material/folder_open:", key=f"load-{st.session_state.get('loads', 0)}"):
        _load()
        _upload()


def save_form(config: Config | ProgramConfig, usual_name: str) -> None:
    typed = st.text_input("Name of the config", placeholder=usual_name, key="config-name")
    name, saves = typed.strip().removesuffix(".toml").strip() or usual_name, st.session_state.get("config-saves", 0)
    # A tick is for one name and one save: after either changes, the box is a new one.
    box = f"config-overwrite-{name}-{saves}"
    overwrite = name in lab().catalogue.configs() and st.checkbox("Replace the config of this name", key=box)
    with st.container(horizontal=True):
        pressed = st.button("Save", key="config-save", disabled=lab().read_only)
        st.download_button(
            "Download", lab().catalogue.dump_config(config), f"{name}.toml", "application/toml", on_click="ignore"
        )
    if pressed:
        with reported():
            path = lab().catalogue.save_config(name, config, overwrite=overwrite)
            st.session_state.update({"config-saves": saves + 1, "config-saved-as": path})
            st.rerun()
    elif path := st.session_state.pop("config-saved-as", None):
        notice("good", f"Saved as {path}")


def _load() -> None:
    name = st.selectbox(
        "Saved configs", lab().catalogue.configs(), None, placeholder="Choose one to load", key="config-saved"
    )
    if st.button("Load", key="config-load", disabled=name is None) and name:
        with reported():
            _use(lab().catalogue.load_config(name))


def _upload() -> None:
    upload = st.file_uploader("Or upload one", type="toml", max_upload_size=1, key="config-upload")
    # The uploader returns its file on every rerun, and must not undo later edits to the form.
    if upload and st.session_state.get("config-uploaded") != upload.file_id:
        with reported():
            config = lab().catalogue.parse_config(upload.getvalue())
            st.session_state["config-uploaded"] = upload.file_id
            _use(config)


def _use(config: Config | ProgramConfig) -> None:
    st.session_state["loads"] = st.session_state.get("loads", 0) + 1
    if isinstance(config, Config):
        form.use(config)
    else:
        program.use(config)
