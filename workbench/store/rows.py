"""A `Run` as a row of the runs table, and back."""

import contextlib
import json
import logging
import unicodedata
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from workbench.analysis import summary as analyser
from workbench.records.config import Config
from workbench.records.errors import BadInput
from workbench.records.events import Environment, Event, Failure, Stage
from workbench.records.recording import Recording
from workbench.records.run import Run
from workbench.records.summary import Summary

Columns = dict[str, Any]
_AS_THEY_ARE = ("id", "kind", "name", "status", "sweep", "label", "notes", "stage", "error", "bad_input")


def now() -> datetime:
    return _naive(datetime.now(UTC))


def clean(text: str) -> str:
    """Without what a database's text cannot hold: NUL, and the bytes of an argument that was not UTF-8."""
    return text.replace("\0", "").encode(errors="replace").decode()


def to_columns(run: Run) -> Columns:
    plain = {name: getattr(run, name) for name in _AS_THEY_ARE}
    columns = {
        **{name: clean(value) if isinstance(value, str) else value for name, value in plain.items()},
        **event_columns([run.environment]),
        "created_at": _naive(run.created_at),
        "finished_at": run.finished_at and _naive(run.finished_at),
        "config": run.config and run.config.model_dump_json(),
        "command": json.dumps(run.command),
        "cancel_requested": False,
        "added_at": _naive(run.created_at),
    }
    return columns | {"search": search_text(columns)}


def search_text(row: Mapping[str, Any]) -> str:
    """A run's own words, with each setting as NAME=VALUE, the way that tables show it and `--set` takes it."""
    config = json.loads(row["config"] or "{}")
    settings = {key: value for key, value in config.items() if key != "params"} | config.get("params", {})
    pairs = (f"{name}={value}" for name, value in settings.items() if value not in ({}, []))
    own = (row[name] for name in ("id", "name", "label", "notes"))
    return folded(" ".join([*own, *json.loads(row["command"]), *pairs]))


def folded(text: str) -> str:
    """As it is searched. A database folds the case of ASCII alone, or by its server's locale."""
    return unicodedata.normalize("NFKC", clean(text)).casefold()


def to_run(row: Any, summary: Summary) -> Run:
    return Run(
        **{name: getattr(row, name) for name in _AS_THEY_ARE},
        created_at=row.created_at.replace(tzinfo=UTC),
        finished_at=row.finished_at and row.finished_at.replace(tzinfo=UTC),
        config=_config(row.config),
        command=tuple(json.loads(row.command)),
        environment=msgspec.json.decode(row.environment, type=Environment),
        summary=summary,
        added_at=(row.added_at or row.created_at).replace(tzinfo=UTC),
    )


def event_columns(events: Iterable[Event | None]) -> Columns:
    """What the events change in their run's row."""
    columns: Columns = {}
    for event in events:
        if isinstance(event, Stage):
            columns["stage"] = clean(event.name)
        elif isinstance(event, Environment):
            columns |= {"environment": msgspec.json.encode(event).decode(), "gpu": event.gpu and clean(event.gpu)}
        elif isinstance(event, Failure):
            columns |= {"error": clean(event.message), "bad_input": event.bad_input}
    return columns


def analyser_version() -> str:
    return str(analyser.ANALYSER_VERSION)


def summarise(recording: Recording) -> Summary:
    """A fault in the analysis must not cost the recording, or hide the runs listed beside it."""
    try:
        return analyser.analyse(recording)
    except Exception as error:
        logging.getLogger(__name__).exception("The analysis failed")
        return Summary("inconclusive", f"The recording could not be analysed: {error!r}.")


def summary_columns(summary: Summary) -> Columns:
    return {"analyser": analyser_version(), "summary": msgspec.json.encode(summary).decode(), **result_columns(summary)}


def result_columns(summary: Summary) -> Columns:
    codes = sorted({finding.code for finding in summary.findings})
    return {"verdict": summary.verdict, "findings": f" {' '.join(codes)} "}


def cached_summary(row: Any) -> Summary | None:
    if row.analyser == analyser_version():
        with contextlib.suppress(msgspec.DecodeError):
            return msgspec.json.decode(row.summary, type=Summary)
    return None


def _config(text: str | None) -> Config | None:
    """None too for a config with settings from a newer version: its run is still worth listing."""
    with contextlib.suppress(ValueError):
        return Config.model_validate_json(text) if text else None
    return None


def moment(text: str) -> datetime:
    """An ISO date or time as the store keeps it. With no zone, it is local."""
    try:
        return _naive(datetime.fromisoformat(text))
    except (ValueError, OverflowError):
        raise BadInput(f"{text!r} is not a date. Write it as 2026-12-18, or as 2026-12-18T09:30.") from None


def _naive(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None)
