"""The one way to read runs, whether they are in a database or ship with the workbench."""

import abc
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from workbench.records.recording import Recording, decode
from workbench.records.run import Run
from workbench.store import rows

NO_GRAPH = "none"  # as a verdict to filter by
_MOST_WORDS = 20
_SEARCHED = ("search", "findings", "verdict", "status", "gpu")


class Condition(NamedTuple):
    """It holds if any of the columns passes the test. Each test but `contains` works on a SQL column as on a value."""

    columns: tuple[str, ...]
    test: Callable[[Any, Any], Any]
    value: object

    def holds(self, row: Mapping[str, Any]) -> bool:
        return any(self.test(row[column], self.value) for column in self.columns)


def contains(text: str | None, part: str) -> bool:
    return part in (text or "").casefold()


@dataclass(frozen=True, kw_only=True)
class Query:
    """Which runs. A filter that is None or empty lets all through."""

    name: str | None = None
    kind: str | None = None
    status: str | None = None
    verdict: str | None = None
    finding: str | None = None  # a code
    gpu: str | None = None
    sweep: str | None = None
    text: str | None = None  # each word is in the id, name, label, notes, command, settings, result or GPU, in any case
    since: str | None = None  # ISO dates or times
    until: str | None = None
    by_added: bool = False  # dates and order go by when a run entered the store, and not by when it was made

    @property
    def time_column(self) -> str:
        return "added_at" if self.by_added else "created_at"

    def conditions(self) -> list[Condition]:
        exact = {name: getattr(self, name) for name in ("name", "kind", "status", "gpu", "sweep", "verdict")}
        exact = {name: rows.clean(value) for name, value in exact.items() if value}
        found = []
        if self.verdict == NO_GRAPH:
            exact = {"status": "done"} | exact | {"verdict": None}
            found.append(Condition(("kind",), operator.ne, "calibration"))
        found += [Condition((name,), operator.eq, value) for name, value in exact.items()]
        for test, text in ((operator.ge, self.since), (operator.lt, self.until)):
            found += [Condition((self.time_column,), test, rows.moment(text))] if text else []
        if self.finding:
            found.append(Condition(("findings",), contains, f" {rows.folded(self.finding)} "))
        words = rows.folded(self.text or "").split()[:_MOST_WORDS]
        return found + [Condition(_SEARCHED, contains, word.rstrip(",") or word) for word in words]


class RunSource(abc.ABC):
    """Every id here is a whole one."""

    @abc.abstractmethod
    def ids(self, prefix: str) -> list[str]:
        """Of those that begin so, at least the first two, in order."""

    @abc.abstractmethod
    def run(self, run_id: str) -> Run: ...

    @abc.abstractmethod
    def runs(self, query: Query, limit: int | None = None, offset: int = 0) -> list[Run]: ...

    @abc.abstractmethod
    def chunks(self, run_id: str, start: int = 0) -> list[bytes]: ...

    @abc.abstractmethod
    def log(self, run_id: str) -> str: ...

    def recording(self, run_id: str, known: Recording | None = None) -> Recording:
        """Given what an earlier call returned, it reads only the chunks that are new."""
        recording = known or Recording()
        recording.extend(map(decode, self.chunks(run_id, recording.length)))
        return recording
