"""Choices that the address holds, and the runs that a picker offers."""

from collections.abc import Iterable, Mapping
from typing import Any

import streamlit as st

from workbench.records.run import Run
from workbench.ui.shell.session import lab
from workbench.views import words

_MOST_OFFERED = 2000


def linked_choice(label: str, options: Mapping[str, str], parameter: str, current: str | None, **style: Any) -> None:
    """A box that shows `current`, and puts each new choice in the address, which is then the one truth."""
    key = f"pick-{parameter}"
    st.session_state[key] = current

    def chosen() -> None:
        if st.session_state[key] is not None:
            st.query_params[parameter] = st.session_state[key]

    st.selectbox(label, options, None if current is None else 0, options.__getitem__, key, on_change=chosen, **style)


def offered_runs(key: str, also: Iterable[Run] = (), *, finished: bool = False) -> dict[str, str]:
    """A line for each run, by id. In a store too large for one list, a search finds the rest.

    The browser sends back these lines, so they leave out the status, which may change while a run is chosen.
    """
    text = None
    if lab().runs.count() > _MOST_OFFERED:
        hint = f"The newest {_MOST_OFFERED:,} that match are offered below"
        text = st.text_input("Search all runs", placeholder=hint, key=f"{key}-search", icon=":material/search:")
    runs = (*also, *lab().runs.outlines(text=text, limit=_MOST_OFFERED), *lab().runs.recorded(text=text))
    return {run.id: words.one_line(run) for run in runs if run.finished or not finished}
