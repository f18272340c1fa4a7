"""A run's details as tabs, with its downloads and its notes."""

import streamlit as st

from workbench.records.run import Run
from workbench.ui.result.notes import edit_notes
from workbench.ui.shell import links
from workbench.ui.shell.blocks import show_blocks
from workbench.ui.shell.session import lab, reported
from workbench.views.blocks import Fold, Section

_NOTES = "Label and notes"


def show_details(run: Run, section: Section) -> None:
    folds = [block for block in section.blocks if isinstance(block, Fold)]
    st.header(section.title, anchor=False)
    names = [*(fold.title for fold in folds), _NOTES]
    tabs = st.tabs(names, default="Log" if run.status == "failed" else None, key=f"details-{run.id}")
    for fold, tab in zip(folds, tabs, strict=False):
        with tab:
            show_blocks(fold.blocks, f"details-{fold.title}")
            _download(run, fold.title)
    with tabs[-1]:
        if lab().read_only:
            st.caption("This app is read-only, so the label and notes cannot be changed here.")
        elif lab().runs.is_recorded(run.id):
            st.caption("This run ships with the workbench and is not in your store, so it takes no label or notes.")
        else:
            edit_notes(run.id)
            _delete(run)


def _download(run: Run, part: str) -> None:
    if part == "Config" and run.config:
        text = lab().catalogue.dump_config(run.config)
        st.download_button("Download", text, f"{run.id}.toml", "application/toml", on_click="ignore", key="run-config")
    elif part == "Log" and (log := lab().runs.log(run.id)):
        st.download_button("Download the whole log", log, f"{run.id}.log", on_click="ignore", key="run-log")


def _delete(run: Run) -> None:
    with st.popover("Delete this run", icon=":material/delete:"):
        copy = lab().runs.ships(run.id)
        lost = "Your copy goes, with its label and notes" if copy else "Its recording, label and notes go with it"
        stays = " The recording that ships with the workbench will still open at this link." * copy
        st.markdown(f"{lost}. This cannot be undone.{stays}")
        if st.button("Delete for good", key="delete"):
            with reported():
                lab().runs.delete(run.id)
                st.session_state["deleted"] = f"{'Your copy of run' if copy else 'Run'} {run.id} was deleted.{stays}"
                st.switch_page(links.HISTORY)
