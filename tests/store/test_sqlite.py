"""What can go wrong with a SQLite file."""

import contextlib
import os
import sqlite3

import pytest

from workbench.lab import Lab
from workbench.records.errors import BadInput, StoreError
from workbench.records.events import Intent
from workbench.store import database

EVENTS = [Intent("watch")]
pytestmark = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


def sql(path, statement):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize("cause", ["damaged", "another program's", "newer version"])
def test_a_store_that_cannot_be_used_is_named_and_left_alone(lab, make_run, store_path, cause):
    if cause == "damaged":
        store_path.write_text("These are my notes, and no database. " * 50)
    elif cause == "another program's":
        sql(store_path, "CREATE TABLE photos (name)")
    else:
        with Lab() as newer:
            newer.runs.add(make_run(), EVENTS)
        sql(store_path, "UPDATE alembic_version SET version_num = '9999'")
    before = store_path.read_bytes()
    for use in (lab.runs.find, lambda: lab.runs.add(make_run(), EVENTS)):
        with pytest.raises(StoreError, match=f"{store_path} .*{cause}"):
            use()
    assert store_path.read_bytes() == before


def test_a_locked_store_can_be_read_and_says_why_it_cannot_be_written(lab, make_run, store_path, monkeypatch):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_S", 0.05)
    run = lab.runs.add(make_run(), EVENTS)
    with contextlib.closing(sqlite3.connect(store_path, isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="locked by another program"):
            lab.runs.annotate(run.id, label="x")
        assert lab.runs.find() == [run]


def test_a_full_store_says_so_and_keeps_no_half_of_a_run(lab, make_run):
    run = lab.runs.add(make_run(), EVENTS)
    with lab.store._database.writing() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 1")  # no more pages than it has
    with pytest.raises(StoreError, match="full disk"):
        lab.runs.add(make_run(), EVENTS, "x" * 100_000)
    assert lab.runs.find() == [run]


def test_odd_locations(location, tmp_path, make_run):
    path = tmp_path / "é 100%?" / "new" / "runs.db"
    with Lab(f"sqlite:///{path}") as lab:
        lab.runs.add(make_run(), EVENTS)
    assert sql(path, "SELECT count(*) FROM runs") == [(1,)]
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]
    for unusable in (tmp_path, path / "below-a-file.db"):
        with pytest.raises(StoreError, match="cannot be opened"):
            Lab(unusable).runs.add(make_run(), EVENTS)
    with pytest.raises(BadInput, match="mysql is not supported") as caught:
        Lab("mysql://me:secret@127.0.0.1/runs").runs.find()
    assert "secret" not in str(caught.value)


def test_a_new_store_is_for_its_owner_alone_and_an_old_one_keeps_its_mode(location, tmp_path, make_run):
    path, usual = tmp_path / "new" / "deeper" / "runs.db", os.umask(0o022)
    try:
        with Lab(path) as lab:
            lab.runs.add(make_run(), EVENTS)
            modes = {each.name: each.stat().st_mode & 0o777 for each in (tmp_path / "new", *tmp_path.glob("new/**/*"))}
    finally:
        os.umask(usual)
    assert modes.items() >= {"new": 0o700, "deeper": 0o700, "runs.db": 0o600, "runs.db-wal": 0o600}.items()
    assert set(modes.values()) == {0o700, 0o600}
    path.chmod(0o660)
    with Lab(path) as lab:
        lab.runs.add(make_run(), EVENTS)
    assert path.stat().st_mode & 0o777 == 0o660
