"""The stored runs as a table, filtered and a page at a time, so that its cost does not grow with the store."""

import math
import re
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import pandas as pd
import streamlit as st

from workbench.analysis.comparison import main_mode
from workbench.analysis.sweeps import swept
from workbench.analysis.timings import REPLAY_ALONE
from workbench.analysis.words import count, microseconds
from workbench.formats.rendering.markup import COLOURS
from workbench.records.run import Run
from workbench.ui.exchange.files import export_menu
from workbench.ui.launch.again import again_menu
from workbench.ui.shell import links
from workbench.ui.shell.session import lab
from workbench.views import words

_PAGE_ROWS = 50
_DAY = timedelta(days=1)
# They fit a window of 1280 px, and grow with a wider one.
_WIDTHS_PX = {"Experiment": 165, "Label": 115, "Findings": 125, "Settings": 185, "One call": 105, "GPU": 75, "Id": 100}
_ENDINGS = ("failed", "cancelled", "interrupted", "running", "queued")


def pick_filters() -> dict[str, Any]:
    facets = lab().runs.facets()
    choices = {
        "name": ("Experiment", facets.names),
        "verdict": ("Verdict or status", [*facets.verdicts, *_ENDINGS]),
        "gpu": ("GPU", facets.gpus),
    }
    *columns, days, last = st.columns((4, 3, 3, 4, 4))
    filters = {
        name: column.selectbox(label, values, None, placeholder="Any", key=f"filter-{name}", persist_state="session")
        for column, (name, (label, values)) in zip(columns, choices.items(), strict=True)
    }
    hint = "Label, notes, parameter or id"
    filters["text"] = last.text_input("Search", placeholder=hint, key="filter-text", persist_state="session")
    if filters["verdict"] in _ENDINGS:
        filters["status"] = filters.pop("verdict")
    with days:
        return filters | _pick_days()


def _pick_days() -> dict[str, str]:
    today = datetime.now(UTC).date()
    monday = today - today.weekday() * _DAY
    spans = {
        "Today": (today, today),
        "This week": (monday, today),
        "Last week": (monday - 7 * _DAY, monday - _DAY),
        "The past 30 days": (today - 30 * _DAY, today),
    }
    chosen = st.date_input(
        "Days (UTC)", [], format="YYYY-MM-DD", key="filter-days", persist_state="session", quick_select_options=spans
    )
    return {"since": _start(chosen[0]), "until": _start(chosen[-1] + _DAY)} if chosen else {}


def _start(day: date) -> str:
    return datetime.combine(day, time(), UTC).isoformat()


def show_runs(filters: dict[str, Any]) -> None:
    total = lab().runs.count(**filters)
    if not total:
        st.info("No run matches. Clear a filter, or search for fewer words.")
        return
    body = st.container()
    pages = math.ceil(total / _PAGE_ROWS)
    page = st.pagination(pages, key=f"page-{pages}-{filters}") if pages > 1 else 1
    runs = lab().runs.find(**filters, limit=_PAGE_ROWS, offset=(page - 1) * _PAGE_ROWS)
    with body:
        actions = st.container(horizontal=True, vertical_alignment="center")
        ticked = _table(runs)
        if any(main_mode(run) in REPLAY_ALONE and _time(run) for run in runs):
            st.caption("For `capture` and `folded`, one call is the replay alone. A verdict adds the input copies.")
    with actions:
        st.caption(f"{count(total, 'run')}, newest first. Tick rows at their left edge.")
        links.to_comparison(ticked, "Compare ticked runs", disabled=not ticked)
        again_menu(lab().runs.get(ticked[0]) if len(ticked) == 1 else None)
        export_menu(ticked)
        if not lab().read_only:
            links.to_demo_maker(ticked, "Make a demo")


def _table(runs: list[Run]) -> list[str]:
    """The ids of the ticked rows, oldest first. Ticks and clicks are by position, so other rows make another table."""
    ids = [run.id for run in runs]
    key = f"history-{hash(tuple(ids))}"
    colours = dict(words.outcome(run) for run in runs)
    state = st.dataframe(
        pd.DataFrame([_row(run, swept([each for each in runs if each.name == run.name])) for run in runs]),
        hide_index=True,
        height="content",
        key=key,
        on_select="rerun",
        column_config={
            "open": st.column_config.ButtonColumn("", type="tertiary", width=50, key=f"{key}-open"),
            "Added (UTC)": st.column_config.DatetimeColumn(format="YYYY-MM-DD HH:mm", width=120),
            **{name: st.column_config.TextColumn(width=width) for name, width in _WIDTHS_PX.items()},
            # As plain text, a number that the edge cuts short would read as another.
            "Settings": st.column_config.ListColumn(width=_WIDTHS_PX["Settings"]),
            "Result": st.column_config.MultiselectColumn(
                options=colours, color=[COLOURS[tone] for tone in colours.values()], width=115
            ),
        },
    )
    if click := st.session_state.get(f"{key}-open"):
        st.switch_page(links.RESULT, query_params={"run": ids[click["row"]]})
    return [ids[row] for row in sorted(state.selection.rows, reverse=True)]


def _row(run: Run, differing: list[str]) -> dict[str, object]:
    first, *others = words.codes(run).split(", ")
    return {
        "open": "Open",
        "Added (UTC)": run.created_at.replace(tzinfo=None),
        "Experiment": run.name,
        "Result": [words.outcome(run)[0]],
        "Label": run.label,
        "Findings": first + f" +{len(others)}" * bool(others),
        "Settings": [each for each in words.settings(run, first=differing, brief=True).split(", ") if each],
        "One call": _time(run),
        "GPU": re.sub(r"NVIDIA |GeForce |[- ](SXM|PCI[Ee]|\d+GB).*", "", run.environment.gpu or ""),
        "Id": run.id,
    }


def _time(run: Run) -> str:
    """Of the run's own mode, by the wall clock if that took it."""
    own = [timing for timing in run.summary.timings if timing.mode == main_mode(run) and timing.trusted]
    timing = min(own, key=lambda timing: timing.method != "wall", default=None)
    return f"{microseconds(timing.median_us)} {timing.method}" if timing else ""
