"""The store's contract.

A live run goes `create`, `start`, any number of `append`, `finish`; a whole one arrives by `add`. Each call is one
transaction, and safe from any thread or process. A finished run changes only in its label and notes.
Secrets are masked here, in all that comes in, so no way of making a run can forget to.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from workbench.formats.bundle import BundledRun
from workbench.records.errors import BadInput, Conflict, StoreError
from workbench.records.events import Environment, Event, Failure, Stage
from workbench.records.masking import masked_event, masked_run, masked_text
from workbench.records.recording import Recording, decode, encode
from workbench.records.run import Run, Status
from workbench.records.summary import Summary
from workbench.store import owner, rows
from workbench.store.demos import StoredDemos
from workbench.store.location import open_database
from workbench.store.schema import chunks, logs, runs
from workbench.store.source import Condition, Query, RunSource, contains

_LIVE = ("queued", "running")
_UNFINISHED = runs.c.status.in_(_LIVE)
_INTERRUPTED = "The process that was running it died. What had been recorded is kept."


class Store(RunSource):
    def __init__(self, location: str | None = None, *, read_only: bool = False) -> None:
        self._database = open_database(location, read_only=read_only)
        self.path = self._database.path  # the file, or the URL without its password
        self.demos = StoredDemos(self._database)
        self._unsaved: dict[str, Summary] = {}  # summaries that a read-only or full store could not keep

    def close(self) -> None:
        self._database.close()

    # A live run

    def create(self, *new: Run) -> None:
        """Unfinished runs, owned by this process."""
        ours = {"owner": owner.this_process(), "heartbeat_at": self._database.now()}
        with self._database.writing() as connection:
            connection.execute(runs.insert(), [rows.to_columns(masked_run(run)) | ours for run in new])

    def start(self, run_id: str) -> bool:
        """False if it was cancelled while it was queued."""
        with self._database.writing() as connection:
            return _change_unfinished(connection, run_id, {"status": "running", "stage": "Starting"})

    def append(self, run_id: str, new: Sequence[bytes] = (), *, log: str | None = None, stage: str = "") -> bool:
        """Adds chunks, and replaces the log. False, with nothing changed, if the run has finished.

        A damaged chunk raises, once the log and the chunks before it are stored.
        """
        columns: rows.Columns = {"stage": stage} if stage else {}
        new = list(new)
        for index, chunk in enumerate(new):
            try:
                new[index], event = _masked(chunk, decode(chunk))
                columns |= rows.event_columns([event])
            except BadInput:
                self.append(run_id, new[:index], log=log, stage=stage)
                raise
        columns["heartbeat_at"] = self._database.now()
        with self._database.writing() as connection:
            if live := _change_unfinished(connection, run_id, columns):
                _add_parts(connection, run_id, new, log)
            return live

    def beat(self, run_ids: Sequence[str]) -> None:
        now = self._database.now()
        with self._database.writing() as connection:
            connection.execute(runs.update().where(runs.c.id.in_(run_ids), _UNFINISHED).values(heartbeat_at=now))

    def finish(self, run_id: str, status: Status = "done", error: str | None = None) -> bool:
        """False if it had ended already. `error` is a cause that the recording lacks, and joins the recording."""
        recording, error = self.recording(run_id), error and masked_text(error)
        last = [Failure(error)] if error and recording.length else []
        recording.extend(last)
        columns = rows.summary_columns(rows.summarise(recording))
        if error:
            columns |= rows.event_columns([Failure(error)])
        elif status == "done" and recording.last(Failure):
            status = "failed"
        with self._database.writing() as connection:
            if live := _change_unfinished(connection, run_id, columns | _ending(status)):
                _add_parts(connection, run_id, [encode(event) for event in last], None)
            return live

    def cancel(self, run_id: str) -> None:
        """A queued run ends now; a running one when its supervisor next looks."""
        ended = _ending("cancelled") | rows.summary_columns(Summary()) | {"error": "It had not started."}
        with self._database.writing() as connection:
            connection.execute(runs.update().where(runs.c.id == run_id, runs.c.status == "queued").values(ended))
            _change_unfinished(connection, run_id, {"cancel_requested": True})

    def is_wanted(self, run_id: str) -> bool:
        query = sa.select(runs.c.id).where(runs.c.id == run_id, _UNFINISHED, ~runs.c.cancel_requested)
        return bool(self._database.rows(query))

    # Whole runs

    def add(self, items: Sequence[BundledRun]) -> None:
        """Stores all or none. A run that is already here is left as it is."""
        analysed = [_analysed(item) for item in items if not self._select(runs.c.id == item.run.id)]
        added = {"added_at": rows.now()}
        with self._database.writing() as connection:
            # In one order, so that two imports of the same runs cannot each wait for the other.
            for item, columns in sorted(analysed, key=lambda pair: pair[0].run.id):
                if self._database.insert_new(connection, runs, columns | added):
                    _add_parts(connection, item.run.id, item.chunks, item.log)

    def annotate(
        self, run_id: str, *, label: str | None = None, notes: str | None = None, seen: Mapping[str, str] | None = None
    ) -> None:
        """With `seen`, the texts that the edit began from, a field that has changed since is a `Conflict`."""
        given = {name: rows.clean(text) for name, text in {"label": label, "notes": notes}.items() if text is not None}
        unchanged = [runs.c[name] == seen[name] for name in given] if seen else []
        if given:
            with self._database.writing() as connection:
                if not connection.execute(runs.update().where(runs.c.id == run_id, *unchanged).values(given)).rowcount:
                    raise Conflict(f"Run {run_id} was changed or deleted meanwhile, so nothing was saved. Try again.")
                row = connection.execute(sa.select(runs).where(runs.c.id == run_id)).one()
                connection.execute(
                    runs.update().where(runs.c.id == run_id).values(search=rows.search_text(row._asdict()))
                )

    def delete(self, run_id: str) -> None:
        if not self.run(run_id).finished:
            raise BadInput(f"Run {run_id} has not ended. Cancel it first.")
        if showing := self.demos.showing(run_id):
            raise BadInput(f"Run {run_id} is part of the demo {showing[0]}. Delete that demo first.")
        with self._database.writing() as connection:
            connection.execute(runs.delete().where(runs.c.id == run_id))

    # Reading

    def ids(self, prefix: str, limit: int = 5) -> list[str]:
        # A range, since LIKE would not use the index. "~" sorts after every character of an id.
        prefix = rows.clean(prefix)
        query = sa.select(runs.c.id).where(runs.c.id >= prefix, runs.c.id < prefix + "~").order_by(runs.c.id)
        return [row.id for row in self._database.rows(query.limit(limit))]

    def run(self, run_id: str) -> Run:
        for row in self._select(runs.c.id == run_id):
            return self._to_run(row)
        raise BadInput(f"There is no run {run_id!r} in the store.")

    def runs(self, query: Query, limit: int | None = None, offset: int = 0) -> list[Run]:
        """Newest first."""
        return list(map(self._to_run, self._newest(query, limit, offset)))

    def outlines(self, query: Query, limit: int | None = None) -> list[Run]:
        """The same with no summaries, any of which may cost an analysis."""
        return [rows.to_run(row, Summary()) for row in self._newest(query, limit, 0)]

    def _newest(self, query: Query, limit: int | None, offset: int) -> Sequence[Any]:
        order = (runs.c[name].desc() for name in dict.fromkeys((query.time_column, "created_at", "id")))
        found = sa.select(runs).where(*self._conditions(query)).order_by(*order).limit(limit).offset(offset)
        return self._database.rows(found)

    def count(self, query: Query) -> int:
        counted = sa.select(sa.func.count()).select_from(runs).where(*self._conditions(query))
        return sum(row[0] for row in self._database.rows(counted))

    def values(self, name: str) -> list[str]:
        """Each value once. It hops along the column's index from one to the next, where DISTINCT reads every run."""
        column = runs.c[name]
        found = sa.select(sa.func.min(column).label("value")).cte("found", recursive=True)
        following = sa.select(sa.func.min(column)).where(column > found.c.value).scalar_subquery()
        found = found.union_all(sa.select(following).select_from(found).where(found.c.value.is_not(None)))
        return sorted(row.value for row in self._database.rows(sa.select(found)) if row.value is not None)

    def length(self, run_id: str) -> int:
        """How many chunks the run has."""
        query = sa.select(sa.func.count()).select_from(chunks).where(chunks.c.run_id == run_id)
        return sum(row[0] for row in self._database.rows(query))

    def chunks(self, run_id: str, start: int = 0) -> list[bytes]:
        query = sa.select(chunks.c.data).where(chunks.c.run_id == run_id, chunks.c.position >= start)
        return [row.data for row in self._database.rows(query.order_by(chunks.c.position))]

    def log(self, run_id: str) -> str:
        found = self._database.rows(sa.select(logs.c.data).where(logs.c.run_id == run_id))
        return "".join(row.data.decode(errors="replace") for row in found)

    def _select(self, condition: sa.ColumnElement[bool]) -> Sequence[Any]:
        return self._database.rows(sa.select(runs).where(condition))

    def _conditions(self, query: Query) -> list[sa.ColumnElement[bool]]:
        if query.verdict or query.finding:
            self._refresh_verdicts()
        return list(map(_as_sql, query.conditions()))

    def _refresh_verdicts(self) -> None:
        if not self._database.read_only:
            version = rows.analyser_version()
            for row in self._select((runs.c.analyser < version) | (runs.c.analyser > version)):  # != scans the table
                self._summary(row)

    def _to_run(self, row: Any) -> Run:
        if row.status not in _LIVE:
            return rows.to_run(row, self._summary(row))
        if not owner.is_dead(row.owner, self._database.now() - row.heartbeat_at):
            return rows.to_run(row, Summary())
        if not self._database.read_only:
            with contextlib.suppress(StoreError):
                self.finish(row.id, "interrupted", _INTERRUPTED)
                return self.run(row.id)
        return dataclasses.replace(rows.to_run(row, Summary()), status="interrupted", error=_INTERRUPTED)

    def _summary(self, row: Any) -> Summary:
        if summary := rows.cached_summary(row) or self._unsaved.get(row.id):
            return summary
        try:
            summary = rows.summarise(self.recording(row.id))
        except BadInput as error:
            return Summary("inconclusive", str(error))
        if not self._database.read_only:
            with contextlib.suppress(StoreError), self._database.writing() as connection:
                connection.execute(runs.update().where(runs.c.id == row.id).values(rows.summary_columns(summary)))
                return summary
        return self._unsaved.setdefault(row.id, summary)


def _as_sql(condition: Condition) -> sa.ColumnElement[bool]:
    columns = [runs.c[name] for name in condition.columns]
    if condition.test is contains:
        return sa.or_(*(column.icontains(condition.value, autoescape=True) for column in columns))
    return sa.or_(*(condition.test(column, condition.value) for column in columns))


def _ending(status: Status) -> rows.Columns:
    return {"status": status, "finished_at": rows.now(), "owner": None}


def _masked(chunk: bytes, event: Event) -> tuple[bytes, Event]:
    masked = masked_event(event)
    return (chunk if masked is event else encode(masked)), masked


def _analysed(item: BundledRun) -> tuple[BundledRun, rows.Columns]:
    if not item.run.finished:
        raise BadInput(f"Run {item.run.id} is {item.run.status}, and only a finished run can be stored whole.")
    run, chunks, recording = masked_run(item.run), [], Recording()
    for chunk, event in map(_masked, item.chunks, item.events()):
        chunks.append(chunk)
        recording.extend([event])
    facts = rows.event_columns([recording.last(Environment), recording.last(Stage), recording.last(Failure)])
    columns = rows.to_columns(run) | facts | rows.summary_columns(rows.summarise(recording))
    return dataclasses.replace(item, run=run, chunks=chunks), columns


def _change_unfinished(connection: sa.Connection, run_id: str, columns: rows.Columns) -> bool:
    return connection.execute(runs.update().where(runs.c.id == run_id, _UNFINISHED).values(columns)).rowcount == 1


def _add_parts(connection: sa.Connection, run_id: str, new: Iterable[bytes], log: str | None) -> None:
    last = connection.scalar(sa.select(sa.func.max(chunks.c.position)).where(chunks.c.run_id == run_id))
    numbered = enumerate(new, 0 if last is None else last + 1)
    if values := [{"run_id": run_id, "position": position, "data": data} for position, data in numbered]:
        connection.execute(chunks.insert(), values)
    if log is not None:
        connection.execute(logs.delete().where(logs.c.run_id == run_id))
        connection.execute(logs.insert(), {"run_id": run_id, "data": masked_text(log).encode(errors="replace")})
