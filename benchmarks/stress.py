"""Real processes that write to a store, crowd it and are killed in it. The tests use a few; the benchmark many."""

import dataclasses
import hashlib
import multiprocessing
import random
import time
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from multiprocessing.synchronize import Barrier

from workbench.formats.bundle import BundledRun
from workbench.jobs.job import new_id
from workbench.records.errors import WorkbenchError
from workbench.records.events import Intent, Source
from workbench.records.recording import encode
from workbench.records.run import Run
from workbench.store import database, schema
from workbench.store.runs import Store
from workbench.store.source import Query

# Each process is forked from one that has imported all this, so a kill lands in the store's work and not in an import.
_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload([__name__, "alembic.command", "filelock", "workbench.store.postgres"])
_WRITING_S = 0.15


@dataclasses.dataclass
class Outcome:
    phases: Counter[str] = dataclasses.field(default_factory=Counter)
    finished: int = 0
    faults: list[str] = dataclasses.field(default_factory=list)


def write_at_once(location: str, processes: int, runs_each: int) -> int:
    """How many runs the store then holds whole."""
    barrier = _PROCESSES.Barrier(processes)
    crowd = [_PROCESSES.Process(target=_write_some, args=(location, runs_each, barrier)) for _ in range(processes)]
    for process in crowd:
        process.start()
    for process in crowd:
        process.join()
    store = Store(location)
    try:
        return sum(run.status == "done" and _is_whole(store, run.id) for run in store.runs(Query()))
    finally:
        store.close()


def kill_writers(new_store: Callable[[], str], kills: int, seed: int = 0) -> Outcome:
    """Half die while writing to one growing store, a quarter while creating one, a quarter while upgrading one."""
    chance, outcome = random.Random(seed), Outcome()
    shared, acknowledged = new_store(), set[str]()
    creating_s, upgrading_s = _migration_s(shared), _migration_s(_older(new_store())[0])
    for number in range(kills):
        if number % 2:
            phase, location, kept, within_s = "writing", shared, acknowledged, _WRITING_S
        elif number % 4:
            phase, (location, kept), within_s = "upgrading", _older(new_store()), upgrading_s
        else:
            phase, location, kept, within_s = "creating", new_store(), set(), creating_s
        # A kill that was meant for a migration and came after it does not count as one.
        new, migrated = _kill_one(location, chance.uniform(0, within_s), migrates=phase != "writing")
        outcome.phases["writing" if migrated else phase] += 1
        outcome.finished += len(new)
        kept |= new
        outcome.faults += _faults(location, kept, kept if phase != "writing" or number >= kills - 2 else new)
    return outcome


def _chunks(run_id: str) -> list[bytes]:
    """They follow from the id, so that a reader can tell whether they are all there."""
    texts = [hashlib.shake_128(f"{run_id}{n}".encode()).hexdigest(4000) for n in range(3)]
    return [encode(Intent("watch")), *(encode(Source(f"{n}.py", text)) for n, text in enumerate(texts))]


def _is_whole(store: Store, run_id: str) -> bool:
    return store.chunks(run_id) == _chunks(run_id) and store.log(run_id) == run_id


def _write_one(store: Store, *, live: bool) -> str:
    """As a supervisor writes a run, or as an import does."""
    run = Run(new_id(), "watch", "stress.py", "queued" if live else "done", datetime.now(UTC))
    if not live:
        store.add([BundledRun(run, _chunks(run.id), run.id)])
        return run.id
    store.create(run)
    store.start(run.id)
    for chunk in _chunks(run.id):
        store.append(run.id, [chunk], log=run.id)
    store.finish(run.id)
    return run.id


def _write_some(location: str, count: int, barrier: Barrier) -> None:
    store = Store(location)
    barrier.wait()
    for number in range(count):
        _write_one(store, live=number % 2 == 0)


def _write_for_ever(location: str, pipe: Connection) -> None:
    """Says when its migration begins, when that has been committed, and each run that it has finished."""
    upgrade = database._upgrade
    database._upgrade = lambda connection: pipe.send("migrating") or upgrade(connection)
    store = Store(location)
    store.beat([])
    pipe.send("open")
    while True:
        pipe.send(_write_one(store, live=random.random() < 0.5))


def _start_writer(location: str) -> tuple[BaseProcess, Connection]:
    ours, theirs = _PROCESSES.Pipe(duplex=False)
    process = _PROCESSES.Process(target=_write_for_ever, args=(location, theirs), daemon=True)
    process.start()
    theirs.close()
    return process, ours


def _kill_one(location: str, after_s: float, *, migrates: bool) -> tuple[set[str], bool]:
    """The runs that it had finished, and whether it had got past opening the store."""
    process, ours = _start_writer(location)
    said = [ours.recv()]
    assert said == ["migrating" if migrates else "open"]
    time.sleep(after_s)
    process.kill()
    process.join()
    try:
        while True:
            said.append(ours.recv())
    except (EOFError, OSError):
        return set(said) - {"migrating", "open"}, "open" in said


def _migration_s(location: str) -> float:
    process, ours = _start_writer(location)
    ours.recv()
    started = time.monotonic()
    ours.recv()
    elapsed_s = time.monotonic() - started
    process.kill()
    process.join()
    return elapsed_s


def _older(location: str) -> tuple[str, set[str]]:
    """Makes it a store of the first schema, with finished runs."""
    store = Store(location)
    kept = {_write_one(store, live=False) for _ in range(3)}
    with store._database.writing() as connection:
        for table in (schema.demo_runs, schema.demos):
            table.drop(connection)
        for index in ("runs_by_added", "runs_by_findings"):
            connection.exec_driver_sql(f"DROP INDEX {index}")
        for column in ("added_at", "search", "findings"):
            connection.exec_driver_sql(f"ALTER TABLE runs DROP COLUMN {column}")
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '0001'")
    store.close()
    return location, kept


def _faults(location: str, finished: set[str], read_whole: set[str]) -> list[str]:
    store = Store(location)
    try:
        statuses = {run.id: run.status for run in store.runs(Query())}
        faults = [
            f"{run_id} is {statuses.get(run_id, 'lost')}" for run_id in finished if statuses.get(run_id) != "done"
        ]
        unheard = {run_id for run_id, status in statuses.items() if status == "done"} - finished
        faults += [f"{run_id} is not whole" for run_id in read_whole | unheard if not _is_whole(store, run_id)]
        faults += [f"{run_id} is still {now}" for run_id, now in statuses.items() if now in ("queued", "running")]
        finished.add(_write_one(store, live=True))
        store.demos.all()
        return faults + _damage(store)
    except WorkbenchError as error:
        return [str(error)]
    finally:
        store.close()


def _damage(store: Store) -> list[str]:
    with store._database.writing() as connection:
        if connection.dialect.name != "sqlite":
            return []
        return [line for line in connection.exec_driver_sql("PRAGMA integrity_check").scalars() if line != "ok"]
