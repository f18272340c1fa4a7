"""What pages share: the Lab, the recordings that a browser has open, and the way that errors are shown."""

import contextlib
import os
import threading
from collections.abc import Iterator

import streamlit as st

from workbench.analysis.timeline import Timeline
from workbench.formats.rendering.markup import quoting, tag
from workbench.lab import Lab
from workbench.lab.exposure import is_exposed
from workbench.records.errors import WorkbenchError
from workbench.records.recording import Recording
from workbench.records.run import Run
from workbench.ui.shell.markup import notice
from workbench.views.blocks import Document
from workbench.views.run import run_view

_KEPT_OPEN = 3


def lab() -> Lab:
    return _lab(os.environ.get("WORKBENCH_STORE"), os.environ.get("WORKBENCH_READ_ONLY") == "1")


@st.cache_resource(show_spinner=False, on_release=Lab.close)
def _lab(store: str | None, read_only: bool) -> Lab:
    exposed = is_exposed(st.get_option("server.address"))
    return Lab(store, read_only=read_only or exposed, keep_ready=True, catalogue_only=True)


@contextlib.contextmanager
def reported() -> Iterator[None]:
    """Shows an error that was written for the user in place of what was being drawn."""
    try:
        yield
    except WorkbenchError as error:
        notice("bad", tag("div", quoting(error), style="prose"))


class _Reader:
    """Reads only the chunks that are new, and indexes the timeline again only if there were some."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._recording = Recording()
        self._timeline: Timeline | None = None
        self._indexed = 0
        self._viewed: tuple[object, Document] | None = None
        self._lock = threading.Lock()  # Streamlit starts a rerun before the run that it replaces has stopped

    def read(self) -> tuple[Recording, Timeline]:
        with self._lock:
            self._recording = lab().runs.recording(self._run_id, self._recording)
            if self._timeline is None or self._indexed != self._recording.length:
                self._timeline, self._indexed = Timeline(self._recording), self._recording.length
            return self._recording, self._timeline

    def view(self, run: Run, step: str) -> Document:
        subject = lab().runs.subject(run, self.read()[0])
        state = run, subject.recording.length, subject.floors, subject.shipped, step
        if self._viewed is None or self._viewed[0] != state:
            self._viewed = state, run_view(lab().runs.by_step(run.id, step) if step else subject)
        return self._viewed[1]


def read(run_id: str) -> tuple[Recording, Timeline]:
    return _reader(run_id).read()


def view_of(run: Run, step: str = "") -> Document:
    """`step` names the range that is one step."""
    return _reader(run.id).view(run, step)


def _reader(run_id: str) -> _Reader:
    readers: dict[str, _Reader] = st.session_state.setdefault("readers", {})
    readers[run_id] = reader = readers.pop(run_id, None) or _Reader(run_id)
    for oldest in list(readers)[:-_KEPT_OPEN]:
        del readers[oldest]
    return reader
