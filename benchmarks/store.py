"""Does the store lose anything, and does History stay quick? Exits 1 on a miss.

usage: python -m benchmarks.store [kills] [writers] [history]
"""

import contextlib
import dataclasses
import logging
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path

from benchmarks import postgres, stress
from workbench.catalogue.folders import APP_SCRIPT
from workbench.formats.bundle import BundledRun
from workbench.jobs.job import new_id
from workbench.lab import Lab
from workbench.store import rows, schema

KILLS = 200
WRITERS, RUNS_EACH = 8, 100
FEW, MANY, MOST_RATIO, OPENINGS = 100, 10_000, 2.0, 15

NewStore = Callable[[], str]


def kills(new_store: NewStore) -> tuple[str, bool]:
    outcome = stress.kill_writers(new_store, KILLS)
    phases = ", ".join(f"{count} {phase}" for phase, count in outcome.phases.items())
    text = f"{KILLS} kills ({phases}): {outcome.finished:,} finished runs, {len(outcome.faults)} lost or unreadable"
    return "\n    ".join([text, *outcome.faults]), not outcome.faults


def writers(new_store: NewStore) -> tuple[str, bool]:
    whole, wanted = stress.write_at_once(new_store(), WRITERS, RUNS_EACH), WRITERS * RUNS_EACH
    return f"{WRITERS} processes at once on a new store: {whole} of {wanted} runs stored whole", whole == wanted


def history(new_store: NewStore) -> tuple[str, bool]:
    """The page's script, by Streamlit's AppTest. The browser's share, the same for both, would flatter the ratio."""
    stores = {size: _filled(new_store(), size) for size in (FEW, MANY)}
    times_s: dict[int, list[float]] = {size: [] for size in stores}
    for _ in range(OPENINGS + 1):
        for size, location in stores.items():
            times_s[size].append(_open_history_s(location, size))
    few_s, many_s = (statistics.median(times_s[size][1:]) for size in stores)
    ratio = many_s / few_s
    text = f"History with {MANY:,} runs takes {ratio:.2f}× its time with {FEW}"
    return f"{text} ({many_s * 1e3:.0f} and {few_s * 1e3:.0f} ms); at most {MOST_RATIO:g}×", ratio <= MOST_RATIO


def _filled(location: str, size: int) -> str:
    """With rows of recorded runs under new ids. History reads no recording, so only the first has one."""
    with Lab(location) as lab:
        real = [run for run in lab.runs.recorded() if run.config]
        lab.store.add([BundledRun(dataclasses.replace(real[0], id=new_id()), [])])
        patterns = [rows.to_columns(run) | rows.summary_columns(run.summary) for run in real]
        copies = [
            patterns[n % len(patterns)]
            | {"id": new_id(), "sweep": None}
            | dict.fromkeys(("created_at", "added_at"), rows.now() - timedelta(minutes=n))
            for n in range(size - 1)
        ]
        with lab.store._database.writing() as connection:
            connection.execute(schema.runs.insert(), copies)
    return location


def _open_history_s(location: str, size: int) -> float:
    from streamlit.testing.v1 import AppTest

    from workbench.ui.shell import links

    os.environ["WORKBENCH_STORE"] = location
    app = AppTest.from_file(APP_SCRIPT, default_timeout=120)
    app.query_params["run"] = "none"  # leaves the start page at once
    app.run()
    app.query_params.clear()
    app.switch_page(links.HISTORY)
    started = time.perf_counter()
    app.run()
    elapsed_s = time.perf_counter() - started
    if app.exception or not any(f"{size:,} runs" in caption.value for caption in app.caption):
        raise RuntimeError(f"History did not show its {size:,} runs.")
    return elapsed_s


@contextlib.contextmanager
def _databases() -> Iterator[dict[str, NewStore]]:
    with tempfile.TemporaryDirectory() as folder, postgres.running() as server:
        yield {"SQLite": lambda: str(Path(folder, f"{new_id()}.db")), "PostgreSQL": server.new_store}


def main(names: list[str]) -> int:
    parts = {part.__name__: part for part in (kills, writers, history)}
    if problem := (__doc__ if set(names) - set(parts) else postgres.problem()):
        sys.exit(problem)
    logging.disable(logging.WARNING)  # AppTest warns at every page that there is no server
    met = []
    with _databases() as databases:
        for name in names or parts:
            for database, new_store in databases.items():
                text, good = parts[name](new_store)
                print(f"{'ok  ' if good else 'MISS'} {database:10} {text}", flush=True)
                met.append(good)
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
