"""A store in one file, for the processes of one machine."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from workbench.files import PRIVATE_FILE, make_private_folder
from workbench.store import database

_ELSEWHERE = "set WORKBENCH_STORE to another file"
_DAMAGED = f"is damaged, or is not a database. Restore it from a copy, or {_ELSEWHERE}."
_CAUSES = {
    sqlite3.SQLITE_BUSY: database.LOCKED,
    sqlite3.SQLITE_LOCKED: database.LOCKED,
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_FULL: f"is on a full disk. Free some space, or {_ELSEWHERE}.",
    sqlite3.SQLITE_IOERR: f"could not be read or written. Check that its disk is not full, or {_ELSEWHERE}.",
    sqlite3.SQLITE_READONLY: f"cannot be written. Check its permissions, or {_ELSEWHERE}.",
    sqlite3.SQLITE_CANTOPEN: f"cannot be opened. Check that it is a file that you may write, or {_ELSEWHERE}.",
}


class Sqlite(database.Database):
    elsewhere = _ELSEWHERE

    def __init__(self, file: Path, read_only: bool) -> None:
        self._file = file
        engine = sa.create_engine(
            "sqlite://", creator=self._connect, poolclass=sa.QueuePool, max_overflow=-1, hide_parameters=True
        )
        super().__init__(engine, file, read_only)

    def insert_new(self, connection: sa.Connection, table: sa.Table, values: dict[str, Any]) -> bool:
        from sqlalchemy.dialects.sqlite import insert

        return connection.execute(insert(table).on_conflict_do_nothing(), values).rowcount == 1

    def _connect(self) -> sqlite3.Connection:
        # With no isolation level the driver begins no transactions of its own, so DDL is transactional too.
        connection = sqlite3.connect(self._file, database.BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute(f"PRAGMA query_only = {int(self.read_only)}")
        return connection

    def _exists(self) -> bool:
        return self._file.exists()

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self._engine.begin() as connection:
            # A deferred transaction that has read fails at once, without waiting, if another has written since.
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def _alone(self, work: Callable[[sa.Connection], None]) -> None:
        import filelock

        make_private_folder(self._file.parent)
        # SQLite does not wait for its turn to change the journal mode, so first openers queue on a file lock.
        with filelock.FileLock(f"{self._file}.lock", timeout=database.BUSY_TIMEOUT_S, mode=PRIVATE_FILE):
            if not self._file.exists():
                self._file.touch(PRIVATE_FILE)  # it holds source and logs. SQLite gives its side files this mode too
            with self._engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            with self._transaction() as connection:
                work(connection)

    def _explain(self, error: BaseException) -> str | None:
        if isinstance(error, sqlite3.Error):
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            return _CAUSES.get(code, f"could not be used: {database.in_its_words(error)}.")
        if isinstance(error, TimeoutError):
            return database.LOCKED
        if isinstance(error, OSError):
            return f"cannot be opened ({error.strerror}). Check its folder, or {_ELSEWHERE}."
        return None
