"""What a run keeps beside its results: config, source, environment, log, and the user's own notes."""

import shlex

import streamlit as st

from workbench.records.recording import Recording
from workbench.records.run import Run
from workbench.ui.result.logs import users_part
from workbench.ui.result.notes import edit_notes
from workbench.ui.shell import links, words
from workbench.ui.shell.markup import faint, show, table, tag
from workbench.ui.shell.session import lab, reported

_TALLEST_PX = 480
_LINES_THAT_FIT = 22


def show_details(run: Run, recording: Recording) -> None:
    names = ("Config", "Source", "Environment", "Log", "Label and notes")
    first = "Log" if run.status == "failed" else None
    tabs = st.tabs(names, default=first, key=f"details-{run.id}")
    with tabs[0]:
        _config(run)
    with tabs[1]:
        for path, text in recording.sources.items():
            show(faint(f"{path}, as it was when it ran"))
            _code(text, "python")
        if not recording.sources:
            st.caption("This run kept no source.")
    with tabs[2]:
        _environment(run)
    with tabs[3]:
        _log(run)
    with tabs[4]:
        if lab().read_only or lab().runs.is_recorded(run.id):
            show(tag("div", run.notes, style="prose"), faint("Notes on this run cannot be changed here."))
        else:
            edit_notes(run.id)
            _delete(run)


def _code(text: str, language: str | None) -> None:
    tall = text.count("\n") > _LINES_THAT_FIT
    st.code(text, language, line_numbers=language == "python", height=_TALLEST_PX if tall else "content")


def _log(run: Run) -> None:
    if not (log := lab().runs.log(run.id)):
        st.caption("The process printed nothing.")
        return
    _code(shown := users_part(log), None)
    if shown != log:
        st.caption("The workbench's own frames are left out of the traceback.")
    st.download_button("Download the whole log", log, f"{run.id}.log", on_click="ignore", key="run-log")


def _config(run: Run) -> None:
    if run.config:
        text = lab().catalogue.dump_config(run.config)
        _code(text, "toml")
        st.download_button("Download", text, f"{run.id}.toml", "application/toml", on_click="ignore", key="run-config")
    elif run.command:
        _code(shlex.join(run.command), "bash")
    else:
        st.caption("This run was not made from a config.")


def _environment(run: Run) -> None:
    known = {"GPU": run.environment.gpu or "none", "Driver": run.environment.driver, **run.environment.versions}
    known["Measured"] = f"{words.measured_at(run):%Y-%m-%d %H:%M:%S} UTC"
    show(table((), [row for row in known.items() if row[1]]))


def _delete(run: Run) -> None:
    with st.popover("Delete this run", icon=":material/delete:"):
        st.markdown("Its recording and samples go with it. This cannot be undone.")
        if st.button("Delete for good", key="delete"):
            with reported():
                lab().runs.delete(run.id)
                st.switch_page(links.HISTORY)
