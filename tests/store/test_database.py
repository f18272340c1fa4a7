"""Schema, crowds and sudden death, on both databases."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from benchmarks import stress
from workbench.formats.bundle import BundledRun
from workbench.jobs.job import new_id
from workbench.records.events import Intent
from workbench.store import schema

EVENTS = [Intent("watch")]


def test_the_migrations_give_the_declared_schema(lab):
    with lab.store._database.writing() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []


def test_processes_that_open_a_new_store_at_once_lose_nothing(location):
    assert stress.write_at_once(location, 8, 5) == 40


def test_kills_while_writing_and_migrating_lose_no_finished_run(location, request, tmp_path):
    new_store = request.getfixturevalue("server").new_store if "://" in location else None
    outcome = stress.kill_writers(new_store or (lambda: str(tmp_path / f"{new_id()}.db")), 6)
    assert (outcome.faults, outcome.phases.total()) == ([], 6)


def test_threads_may_share_a_lab(lab, make_run):
    with ThreadPoolExecutor(8) as pool:
        counts = list(pool.map(lambda _: lab.runs.add(make_run(), EVENTS) and lab.runs.count(), range(24)))
    assert max(counts) == 24


def test_the_same_runs_imported_at_once_are_stored_once(lab, make_run):
    items = [BundledRun.of(make_run(), EVENTS) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lab.store.add, [items, items[::-1]] * 3))
    assert [lab.store.length(run.id) for run in lab.runs.find()] == [1] * 6


def test_a_death_during_migration_leaves_a_store_that_opens(lab, make_run):
    code = """if True:
        import os, alembic.op
        from workbench.store.runs import Store
        alembic.op.create_index = lambda *_: os._exit(9)
        Store().beat([])
    """
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert lab.runs.count() == 0
    lab.runs.add(make_run(), EVENTS)
    assert lab.runs.count() == 1
