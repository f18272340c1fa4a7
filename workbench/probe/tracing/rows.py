"""Gathers host calls and GPU records into rows, and bounds how many are kept."""

import collections
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.analysis.spans import possible_ends_ns
from workbench.analysis.words import count
from workbench.records.events import Emit, Limit, TraceEnd
from workbench.records.recording import Names, row_events
from workbench.records.tables import CALLS, OPS, RANGES, CallKind, RangeKind, Table

MOST_EAGER_CALLS = 100_000
MOST_REPLAYS_OF_A_GRAPH = 1000
MOST_REPLAYED_OPS = 1_000_000
_ALWAYS_REPLAYS = 3


class Budget:
    """Captures are always kept whole, with the first replays of every graph. The rest is kept up to a limit."""

    def __init__(self) -> None:
        self._eager = self._ops = 0
        self._replays: collections.Counter[int] = collections.Counter()
        self.full = False  # whether the last replay was left out, and so the waits that follow it

    def admit_call(self, kind: CallKind) -> bool:
        if self._eager >= MOST_EAGER_CALLS or (self.full and kind == CallKind.SYNC):
            return False
        self._eager += 1
        return True

    def admit_replay(self, graph: int, nodes: int) -> bool:
        seen = self._replays[graph]
        self.full = seen >= _ALWAYS_REPLAYS and (
            seen >= MOST_REPLAYS_OF_A_GRAPH or self._ops + nodes > MOST_REPLAYED_OPS
        )
        if not self.full:
            self._replays[graph] += 1
            self._ops += nodes
        return not self.full


class RowWriter:
    """`node_of` gives a node's position and capturing site from the id in a GPU record."""

    def __init__(self, emit: Emit, node_of: Callable[[int], tuple[int, int]]) -> None:
        self._emit, self._node_of = emit, node_of
        self._calls: collections.deque[tuple[Any, ...]] = collections.deque()
        self._ranges: collections.deque[tuple[Any, ...]] = collections.deque()
        self.names = Names()  # not thread-safe, so callbacks queue their names as text
        self.kept: dict[int, int] = {}  # site by correlation id: GPU records of other calls are left out
        self.omitted_ops = self.omitted_calls = self.omitted_replays = self._cut_short = 0

    def add_call(self, kind: CallKind, function: str, *rest: Any) -> None:
        """The columns of `CALLS` in order, with names as text."""
        self._calls.append((kind, function, *rest))

    def add_range(self, kind: RangeKind, name: str, start_ns: int, end_ns: int, thread: int) -> None:
        self._ranges.append((kind, name, start_ns, end_ns, thread))

    def write(self, records: Table) -> None:
        tables = {"calls": self._take(self._calls, CALLS), "ranges": self._take(self._ranges, RANGES)}
        for event in row_events(self.names.texts, ops=self._ops(records), **tables):
            self._emit(event)

    def end(self, lost: int, *, bounded: bool) -> TraceEnd:
        if self._cut_short:
            spoilt = f"CUPTI gave {count(self._cut_short, 'GPU operation')} an impossible end"
            self._emit(Limit(f"{spoilt}. The timeline draws each up to the start of the next, which may be too long."))
        omitted = (self.omitted_ops, self.omitted_calls, self.omitted_replays) if bounded else ()
        return TraceEnd(lost, *omitted)

    def _take(self, rows: collections.deque[tuple[Any, ...]], dtype: np.dtype[Any]) -> Table:
        taken = [rows.popleft() for _ in range(len(rows))]
        index = self.names.index
        return np.array([tuple(index(v) if isinstance(v, str) else v for v in (*row, 0)) for row in taken], dtype)

    def _ops(self, records: Table) -> Table:
        correlations, places = np.unique(records["correlation_id"], return_inverse=True)
        sites = np.array([self.kept.get(correlation, -1) for correlation in correlations.tolist()], np.int32)[places]
        self.omitted_ops += int((sites < 0).sum())
        records, sites = records[sites >= 0], sites[sites >= 0]
        ops = np.zeros(len(records), OPS)
        for column, source in _COLUMNS.items():
            ops[column] = records[source]
        for shape in ("grid", "block"):
            ops[shape] = np.stack([records[f"{shape}_{axis}"] for axis in "xyz"], axis=1)
        ids, places = np.unique(records["graph_node_id"], return_inverse=True)
        nodes = np.array([self._node_of(node) for node in ids.tolist()], np.int32).reshape(-1, 2)[places]
        ops["in_graph"], ops["node"] = records["graph_id"] != 0, nodes[:, 0]
        ops["site"] = np.where(ops["in_graph"], nodes[:, 1], sites)
        ends_ns = possible_ends_ns(ops)
        self._cut_short += int((ends_ns != ops["end_ns"]).sum())
        ops["end_ns"] = ends_ns
        return ops


_COLUMNS = {
    "kind": "op",
    "name": "name",
    "start_ns": "start",
    "end_ns": "end",
    "device": "device_id",
    "stream": "stream_id",
    "correlation": "correlation_id",
    "bytes": "bytes",
}
