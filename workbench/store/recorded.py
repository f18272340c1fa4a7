"""The recorded runs that ship as bundles. They are analysed on first use, and never enter the user's store."""

import dataclasses
import functools
import logging
import threading
from pathlib import Path

from workbench.formats.bundle import BundledRun, read_bundle
from workbench.records.errors import BadInput
from workbench.records.events import Environment
from workbench.records.run import Run
from workbench.store import rows
from workbench.store.source import Condition, Query, RunSource

_IN_MANIFEST = {"name", "kind", "status", "sweep"}
_LOG = logging.getLogger(__name__)


class Recorded(RunSource):
    """The bundles of one folder."""

    def __init__(self, folder: Path) -> None:
        self.bundles: dict[str, list[str]] = {}  # the ids in each, by its name
        self._items: dict[str, BundledRun] = {}
        self._runs: dict[str, Run] = {}
        self._lock = threading.Lock()
        for path in sorted(folder.glob("*.wbz")):
            try:
                items = {item.run.id: item for item in read_bundle(path)}
                self._items, self.bundles[path.stem] = self._items | items, list(items)
            except BadInput as error:
                _LOG.warning("A recorded run is left out. %s", error)

    def ids(self, prefix: str) -> list[str]:
        return sorted(run_id for run_id in self._items if run_id.startswith(prefix))

    def run(self, run_id: str) -> Run:
        with self._lock:
            if run_id not in self._runs:
                run, recording = self._items[run_id].run, self.recording(run_id)
                environment = recording.last(Environment) or run.environment
                summary = rows.summarise(recording)
                self._runs[run_id] = dataclasses.replace(run, environment=environment, summary=summary)
            return self._runs[run_id]

    def runs(self, query: Query, limit: int | None = None, offset: int = 0) -> list[Run]:
        """In the order in which they ship. One that its manifest rules out is not analysed."""
        conditions = query.conditions()
        early = [each for each in conditions if set(each.columns) <= _IN_MANIFEST]
        likely = (self.run(run_id) for run_id, item in self._items.items() if _passes(item.run, early))
        return [run for run in likely if _passes(run, conditions)][offset:][:limit]

    def chunks(self, run_id: str, start: int = 0) -> list[bytes]:
        return self._items[run_id].chunks[start:]

    def log(self, run_id: str) -> str:
        return self._items[run_id].log


@functools.cache
def recorded(folder: Path) -> Recorded:
    """They cannot change, so a process reads and analyses them once."""
    return Recorded(folder)


def _passes(run: Run, conditions: list[Condition]) -> bool:
    row = rows.to_columns(run) | rows.result_columns(run.summary) if conditions else {}
    return all(condition.holds(row) for condition in conditions)
