"""The recorded runs that ship as bundles. They are analysed on first use, and never enter the user's store."""

import dataclasses
import logging
import threading
from collections.abc import Mapping
from pathlib import Path

from workbench.formats.bundle import BundledRun, read_bundle
from workbench.records.errors import BadInput
from workbench.records.events import Environment
from workbench.records.recording import Recording
from workbench.records.run import Run
from workbench.store.rows import moment, summarise

_LOG = logging.getLogger(__name__)


class Recorded:
    """It answers as the store does."""

    def __init__(self, *folders: Path) -> None:
        self.bundles: dict[Path, list[str]] = {}  # the ids in each
        self._items: dict[str, BundledRun] = {}
        self._runs: dict[str, Run] = {}
        self._lock = threading.Lock()
        for path in (path for folder in folders for path in sorted(folder.glob("*.wbz"))):
            try:
                items = {item.run.id: item for item in read_bundle(path)}
                self._items, self.bundles[path] = self._items | items, list(items)
            except BadInput as error:
                _LOG.warning("A recorded run is left out. %s", error)

    def in_folder(self, folder: Path) -> dict[str, list[Run]]:
        """By the name of their bundle."""
        return {path.stem: list(map(self.run, ids)) for path, ids in self.bundles.items() if path.parent == folder}

    def ids(self, prefix: str) -> list[str]:
        return [run_id for run_id in self._items if run_id.startswith(prefix)]

    def run(self, run_id: str) -> Run:
        with self._lock:
            if run_id not in self._runs:
                run, recording = self._items[run_id].run, self.recording(run_id)
                environment = recording.last(Environment) or run.environment
                self._runs[run_id] = dataclasses.replace(run, environment=environment, summary=summarise(recording))
            return self._runs[run_id]

    def recording(self, run_id: str, known: Recording | None = None) -> Recording:
        """The caller's own: a recording sorts its tables in place, so threads must not share one."""
        return known if known and known.length else Recording(self._items[run_id].events())

    def chunks(self, run_id: str) -> list[bytes]:
        return self._items[run_id].chunks

    def log(self, run_id: str) -> str:
        return self._items[run_id].log


def matches(run: Run, filters: Mapping[str, str | None]) -> bool:
    """By the filters of `Lab.runs`."""
    known = {"name": run.name, "verdict": run.summary.verdict, "gpu": run.environment.gpu, "status": run.status}
    known |= {"sweep": run.sweep, "kind": run.kind}
    about = " ".join((run.id, run.name, run.label, run.config.model_dump_json() if run.config else "")).lower()
    since, until = (moment(text) if (text := filters.get(key)) else None for key in ("since", "until"))
    made = run.created_at.replace(tzinfo=None)
    return (
        all(filters.get(key) in (None, "", value) for key, value in known.items())
        and all(word in about for word in (filters.get("text") or "").lower().split())
        and (since is None or made >= since)
        and (until is None or made < until)
    )
