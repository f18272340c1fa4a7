"""Starting a run once, however often its button is pressed."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import streamlit as st

from workbench.records.errors import BadInput
from workbench.ui.shell.session import lab

_DOUBLE_CLICK_S = 1.0


@dataclass
class _Latest:
    """Streamlit starts the second press's rerun while the first's is still submitting, hence the lock."""

    request: object = None
    run_ids: list[str] = field(default_factory=list)
    at_s: float = 0.0
    lock: threading.Lock = field(default_factory=threading.Lock)


def start_once(request: object, start: Callable[[], list[str]]) -> str:
    """The id of the first run that `start` gives, or of the same request's, while that is still under way."""
    latest: _Latest = st.session_state.setdefault("started", _Latest())
    with latest.lock:
        repeated = latest.request == request and _is_under_way(latest)
        if not repeated:
            latest.run_ids = start()
            latest.request, latest.at_s = request, time.monotonic()
    if repeated:
        st.toast("That run is already under way.")
    return latest.run_ids[0]


def _is_under_way(latest: _Latest) -> bool:
    with contextlib.suppress(BadInput):  # it was deleted
        last = lab().runs.get(latest.run_ids[-1])
        just_now = last.status != "cancelled" and time.monotonic() - latest.at_s < _DOUBLE_CLICK_S
        return just_now or not last.finished
    return False
