"""History's filters and page. The address holds them, so that a reload, Back and a link all keep the reader's place."""

import contextlib
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

import streamlit as st

from workbench.records.errors import BadInput
from workbench.store.source import NO_GRAPH
from workbench.ui.shell.session import lab

_PARAMETERS = ("name", "result", "finding", "gpu", "from", "to", "search", "page")
_DAY = timedelta(days=1)
_ENDINGS = ("failed", "cancelled", "interrupted", "running", "queued")
_RESULTS = {"no graph": {"verdict": NO_GRAPH}, "calibration": {"kind": "calibration"}}
_RESULTS |= {status: {"status": status} for status in _ENDINGS}


def pick_filters() -> dict[str, Any]:
    """As `Runs.find` takes them."""
    _resume()
    facets = lab().runs.facets()
    columns = iter(st.columns((8, 6, 6, 6, 9, 8)))
    choices = {
        "name": ("Experiment", facets.names),
        "result": ("Result", [*facets.verdicts, *_RESULTS]),
        "finding": ("Finding", facets.findings),
        "gpu": ("GPU", facets.gpus),
    }
    filters: dict[str, Any] = {"by_added": True}
    for parameter, (label, values) in choices.items():
        with next(columns):
            filters[parameter] = _choice(parameter, label, values)
    result = filters.pop("result")
    with next(columns):
        days = _days()
    with next(columns):
        bound = _bound("search", text := st.query_params.get("search", ""), lambda typed: {"search": typed})
        st.text_input("Search", placeholder="Label, notes, setting or id", **bound)
    return filters | _RESULTS.get(result, {"verdict": result}) | days | {"text": text}


def pick_page(pages: int) -> int:
    """From 1."""
    asked = st.query_params.get("page", "")
    page = min(max(int(asked), 1), pages) if asked.isdecimal() and len(asked) < 10 else 1
    if pages > 1:
        st.pagination(pages, **_bound("page", page, lambda number: {"page": str(number) * (number > 1)}))
    return page


def clear_button() -> None:
    st.button("Clear the filters", key="clear-filters", on_click=_go, args=(dict.fromkeys(_PARAMETERS, ""),))


def _resume() -> None:
    """Coming from another page by the menu, whose link holds nothing, the reader gets the last filters again."""
    own = {name: st.query_params[name] for name in _PARAMETERS if name in st.query_params}
    if not own and "filter-search" not in st.session_state and (own := st.session_state.get("history-place", {})):
        st.query_params.update(own)
    st.session_state["history-place"] = own


def _go(changes: dict[str, str]) -> None:
    """In one step of the browser's history. Any other filter starts again at the first page."""
    st.query_params.from_dict({k: v for k, v in (st.query_params.to_dict() | {"page": ""} | changes).items() if v})


def _bound(name: str, value: object, as_query: Callable[[Any], dict[str, str]]) -> dict[str, Any]:
    """Arguments for a widget that shows `value`."""
    key = f"filter-{name}"
    if key not in st.session_state or st.session_state[key] != value:  # to set it each time would undo typing
        st.session_state[key] = value
    return {"key": key, "on_change": lambda: _go(as_query(st.session_state[key]))}


def _choice(parameter: str, label: str, values: Sequence[str]) -> str | None:
    """A value that only the address has is offered too, so that it is seen to be why nothing matches."""
    value = st.query_params.get(parameter) or None
    bound = _bound(parameter, value, lambda chosen: {parameter: chosen or ""})
    st.selectbox(label, dict.fromkeys(filter(None, (*values, value))), None, placeholder="Any", **bound)
    return value


def _days() -> dict[str, str]:
    today = datetime.now(UTC).date()
    monday = today - today.weekday() * _DAY
    spans = {
        "Today": (today, today),
        "This week": (monday, today),
        "Last week": (monday - 7 * _DAY, monday - _DAY),
        "The past 30 days": (today - 30 * _DAY, today),
    }
    chosen = tuple(sorted(_day(st.query_params[name], today) for name in ("from", "to") if name in st.query_params))
    bound = _bound("days", chosen, lambda days: dict(zip(("from", "to"), [*map(str, days), "", ""], strict=False)))
    st.date_input("Added (UTC)", [], format="YYYY-MM-DD", quick_select_options=spans, **bound)
    return {"since": _start(chosen[0]), "until": _start(chosen[-1] + _DAY)} if chosen else {}


def _day(text: str, today: date) -> date:
    with contextlib.suppress(ValueError):
        if abs((day := date.fromisoformat(text)).year - today.year) < 10:  # as far as the calendar goes
            return day
    raise BadInput(f"This link's day, {text!r}, is not a recent date such as {today}.")


def _start(day: date) -> str:
    return datetime.combine(day, time(), UTC).isoformat()
