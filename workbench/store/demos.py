"""Stored demos, as their TOML. A demo never changes, and its runs cannot be deleted while it is here."""

from collections.abc import Iterable
from datetime import UTC, datetime

import sqlalchemy as sa

from workbench.store import rows
from workbench.store.database import Database
from workbench.store.schema import demo_runs, demos


class StoredDemos:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, demo_id: str, toml: str, run_ids: Iterable[str]) -> None:
        """The runs must be stored already. A demo that is already here is left as it is."""
        with self._database.writing() as connection:
            if self._database.insert_new(connection, demos, {"id": demo_id, "created_at": rows.now(), "toml": toml}):
                connection.execute(demo_runs.insert(), [{"run_id": each, "demo_id": demo_id} for each in set(run_ids)])

    def all(self) -> dict[str, str]:
        """By id, newest first."""
        return {row.id: row.toml for row in self._database.rows(sa.select(demos).order_by(demos.c.created_at.desc()))}

    def saved_at(self) -> dict[str, datetime]:
        found = self._database.rows(sa.select(demos.c.id, demos.c.created_at))
        return {row.id: row.created_at.replace(tzinfo=UTC) for row in found}

    def toml(self, demo_id: str) -> str | None:
        found = self._database.rows(sa.select(demos.c.toml).where(demos.c.id == rows.clean(demo_id)))
        return str(found[0].toml) if found else None

    def showing(self, run_id: str) -> list[str]:
        query = sa.select(demo_runs.c.demo_id).where(demo_runs.c.run_id == run_id)
        return sorted(row.demo_id for row in self._database.rows(query))

    def delete(self, demo_id: str) -> None:
        with self._database.writing() as connection:
            connection.execute(demos.delete().where(demos.c.id == demo_id))
