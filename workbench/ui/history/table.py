"""The stored runs as a table, a page at a time, so that its cost does not grow with the store."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import pandas as pd
import streamlit as st

from workbench.analysis.comparison import main_mode
from workbench.analysis.sweeps import swept
from workbench.analysis.timings import REPLAY_ALONE
from workbench.analysis.words import count, microseconds
from workbench.formats.rendering.markup import COLOURS
from workbench.records.errors import BadInput
from workbench.records.run import Run
from workbench.records.text import printable_line
from workbench.ui.exchange.files import export_menu
from workbench.ui.history.filters import clear_button, pick_page
from workbench.ui.launch.again import again_menu
from workbench.ui.shell import drafts, links
from workbench.ui.shell.session import lab
from workbench.views import words

_PAGE_ROWS = 50
# They fit a window of 1280 px.
_WIDTHS_PX = {"Experiment": 182, "Label": 125, "Findings": 125, "Settings": 175, "One call": 100, "GPU": 65, "Id": 100}
_PADDING_PX = 16


def show_runs(filters: dict[str, Any]) -> None:
    actions, body = st.container(horizontal=True, vertical_alignment="center"), st.container()
    total = lab().runs.count(**filters)
    page = pick_page(max(math.ceil(total / _PAGE_ROWS), 1))
    runs = lab().runs.find(**filters, limit=_PAGE_ROWS, offset=(page - 1) * _PAGE_ROWS)
    ticked = _ticked()
    with body:
        if not runs:
            st.info("No run matches. Clear a filter, or search for fewer words.")
            clear_button()
        else:
            _table(runs, [run.id for run in ticked])
        if any(main_mode(run) in REPLAY_ALONE and _time(run) for run in runs):
            st.caption("For `capture` and `folded`, one call is the replay alone. A verdict adds the input copies.")
    with actions:
        _actions(total, ticked, sum(run not in runs for run in ticked))


def _actions(total: int, ticked: Sequence[Run], elsewhere: int) -> None:
    ids = [run.id for run in ticked]
    ticks = f"{len(ids):,} ticked" + f", {elsewhere:,} not shown here" * bool(elsewhere)
    st.caption(f"{count(total, 'run')}, newest first. {ticks if ids else 'Tick rows at their left edge'}.")
    if ids:
        st.button("Untick all", key="untick", type="tertiary", on_click=_untick)
    links.to_comparison(ids, "Compare ticked runs", disabled=not ids)
    again_menu(ticked[0] if len(ticked) == 1 else None)
    export_menu(ids)
    if not lab().read_only:
        links.to_demo_maker(ids, "Make a demo")


def _ticked() -> list[Run]:
    """Oldest first, on whichever page they are. One that has been deleted is ticked no longer."""
    runs = []
    for run_id in drafts.kept("ticks") or ():
        with contextlib.suppress(BadInput):
            runs += [] if lab().runs.is_recorded(run_id) else [lab().runs.get(run_id)]
    drafts.keep("ticks", tuple(run.id for run in runs) or None)
    return sorted(runs, key=lambda run: run.created_at)


def _untick() -> None:
    drafts.keep("ticks", None)
    st.session_state["unticks"] = st.session_state.get("unticks", 0) + 1


def _table(runs: list[Run], ticked: Sequence[str]) -> None:
    """The browser reports ticks and clicks by position. So other rows make another table, and the callbacks, which
    belong to the table that the reader saw, turn positions into ids."""
    ids = [run.id for run in runs]
    key = f"history-{hash(tuple(ids))}-{st.session_state.get('unticks', 0)}"

    def tick() -> None:
        others = (run_id for run_id in drafts.kept("ticks") or () if run_id not in ids)
        drafts.keep("ticks", (*others, *(ids[row] for row in st.session_state[key]["selection"]["rows"])) or None)

    def open_run() -> None:
        st.session_state["opening"] = ids[st.session_state[f"{key}-open"]["row"]]

    if run_id := st.session_state.pop("opening", None):
        st.switch_page(links.RESULT, query_params={"run": run_id})
    colours = dict(map(words.outcome, runs))
    st.dataframe(
        pd.DataFrame([_row(run, swept([each for each in runs if each.name == run.name])) for run in runs]),
        hide_index=True,
        height="content",
        key=key,
        on_select=tick,
        selection_default={"selection": {"rows": [row for row, run_id in enumerate(ids) if run_id in ticked]}},
        column_config={
            "open": st.column_config.ButtonColumn("", type="tertiary", width=50, on_click=open_run, key=f"{key}-open"),
            "Added (UTC)": st.column_config.DatetimeColumn(format="YYYY-MM-DD HH:mm", width=120),
            **{name: st.column_config.TextColumn(width=width) for name, width in _WIDTHS_PX.items()},
            "Result": st.column_config.MultiselectColumn(
                options=colours, color=[COLOURS[tone] for tone in colours.values()], width=115
            ),
        },
    )


def _row(run: Run, differing: list[str]) -> dict[str, object]:
    texts = {
        "Label": run.label,
        "Findings": words.first_code(run),
        "Settings": words.settings(run, first=differing, brief=True),
        "One call": _time(run),
        "GPU": re.sub(r"NVIDIA |GeForce |[- ](SXM|PCI[Ee]|\d+GB).*", "", run.environment.gpu or ""),
        "Id": run.id,
    }
    return {
        "open": "Open",
        "Added (UTC)": (run.added_at or run.created_at).replace(tzinfo=None),
        "Experiment": _fitted(run.name, _WIDTHS_PX["Experiment"]),
        "Result": [words.outcome(run).text],
        **{name: _fitted(text, _WIDTHS_PX[name]) for name, text in texts.items()},
    }


def _fitted(text: str, width_px: int) -> str:
    """The grid is a canvas, which cuts text off with no mark. A number goes whole, or it would read as another."""
    text, room_px = printable_line(text), float(width_px - _PADDING_PX)
    if sum(map(_width_px, text)) <= room_px:
        return text
    room_px, kept = room_px - _width_px("…"), 0
    while (room_px := room_px - _width_px(text[kept])) >= 0:
        kept += 1
    return (text[:kept].rstrip("0123456789.") or text[:kept] if text[kept].isdigit() else text[:kept]) + "…"


def _width_px(character: str) -> float:
    """About, in the grid's font."""
    if character in "mwMW…@%" or unicodedata.east_asian_width(character) in "WF":
        return 12.0
    return 3.9 if character in " ijltfr.,:;'/-()" else 8.2 if character.isupper() else 6.8


def _time(run: Run) -> str:
    """Of the run's own mode, by the wall clock if that took it."""
    own = [timing for timing in run.summary.timings if timing.mode == main_mode(run) and timing.trusted]
    timing = min(own, key=lambda timing: timing.method != "wall", default=None)
    return f"{microseconds(timing.median_us)} {timing.method}" if timing else ""
