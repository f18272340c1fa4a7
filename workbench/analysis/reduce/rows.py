"""Gathers a process's host calls and GPU records into the rows of the timeline."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from workbench.analysis.reduce import raw
from workbench.analysis.reduce.stacks import Stacks
from workbench.records.events import Emit, InstalledLines
from workbench.records.recording import Names, row_events
from workbench.records.tables import CALLS, OPS, PROCESS_SHIFT, RANGES, CallKind, OpKind, RangeKind, Table

_DIRECTIONS = ("", "HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP")
_MEMORY = dict(enumerate(("Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static"), 1))
_COPIED = ("kind", "start_ns", "end_ns", "device", "stream", "correlation", "bytes", "grid", "block")
_REPLAYED = np.dtype([(name, "<u8") for name in ("graph", "start_ns", "correlation")])
_MOST_CAPTURED = 500_000  # launches that have rows. A program may capture again at every step
_RECENT = 20_000
_RANGE_COLUMNS = ("kind", "name", "start_ns", "end_ns", "thread", "process")
_CALL_COLUMNS = (*_RANGE_COLUMNS[:5], "correlation", "site", "kernel", "graph", "prologue", "result", "process")


def kind_of(call: raw.Call) -> CallKind:
    return CallKind(min(call.action, CallKind.OTHER))


class Rows:
    """`place` gives a node's position and capturing site from the id in a GPU record."""

    def __init__(self, emit: Emit, stacks: Stacks, place: Callable[[int], tuple[int, int]]) -> None:
        self._emit, self._stacks, self._place = emit, stacks, place
        self._calls: list[tuple[Any, ...]] = []
        self._ranges: list[tuple[Any, ...]] = []
        self._operations: list[Table] = []
        self._early = np.zeros(0, OPS)  # a GPU record can be written before its call has returned
        self._replayed = np.zeros(0, _REPLAYED)
        self._sites: dict[int, int] = {}  # by correlation id: GPU records of other calls are left out
        self._prologues: dict[int, list[raw.Call]] = defaultdict(list)  # by thread, until the graph launch
        self._installed: dict[str, list[int]] = defaultdict(list)
        self.names = Names()
        self.process = self.replays = self._captured = 0

    def add_work(self, call: raw.Call, *, captured: bool) -> None:
        """User code launches the same fill kernel as the prologue does, so the stack tells them apart, not the name."""
        frames = self._stacks.python(call.python)
        self._captured += captured
        if captured and self._captured > _MOST_CAPTURED:
            return
        if not captured and frames and frames[0].function == "replay" and frames[0].file.endswith("cuda/graphs.py"):
            self._prologues[call.thread].append(call)
        else:
            self.add_call(call, kind_of(call))

    def add_replay(self, call: raw.Call, graph: int) -> None:
        for prologue in self._prologues.pop(call.thread, ()):
            if call.on_timeline:
                self.add_call(prologue, kind_of(prologue), prologue=True)
        self.replays += not call.result
        self.add_call(call, CallKind.GRAPH_LAUNCH, graph)

    def end_window(self) -> None:
        self._prologues.clear()

    def add_call(self, call: raw.Call, kind: CallKind, graph: int = 0, *, prologue: bool = False) -> None:
        correlation, site = self.process << PROCESS_SHIFT | call.correlation, self._stacks.site(call)
        function, symbol = (self.names.index(self._stacks.text(text)) for text in (call.function, call.symbol))
        self._sites[call.correlation] = site
        times = call.start_ns, call.end_ns
        self._calls.append(
            (kind, function, *times, call.thread, correlation, site, symbol, graph, prologue, call.result, self.process)
        )
        if not site and kind <= CallKind.MEMSET and (line := self._stacks.installed_line(call)):
            self._installed[line].append(correlation)

    def add_range(self, kind: RangeKind, name: str, start_ns: int, end_ns: int, thread: int) -> None:
        self._ranges.append((kind, self.names.index(name), start_ns, end_ns, thread, self.process))

    def add_operations(self, record: raw.Operations) -> None:
        self._operations.append(record.table())

    def operations(self, *tables: Table) -> Table:
        """As rows, with the collector's own correlation ids. Work that was flushed unfinished is left out.

        So is a copy that the calling thread makes itself: its record spans the call, with its wait for the stream.
        """
        records = np.concatenate([np.zeros(0, raw.OPERATION), *tables])
        records = records[(records["start_ns"] > 0) & (records["end_ns"] >= records["start_ns"])]
        records = records[(records["copy_kind"] % 256 != _DIRECTIONS.index("HtoH")) | (records["graph"] != 0)]
        self._adopt_bodies(records)
        ops = np.zeros(len(records), OPS)
        for column in _COPIED:
            ops[column] = records[column]
        ops["name"] = _mapped(records["name"], lambda text: self.names.index(self._stacks.text(text)))
        for kind, label in ((OpKind.MEMSET, lambda _: "Memset"), (OpKind.COPY, _copy_name)):
            own = ops["kind"] == kind
            ops["name"][own] = _mapped(records["copy_kind"][own], lambda key: self.names.index(label(key)))  # noqa: B023
        ops["in_graph"], ops["process"] = records["graph"] != 0, self.process
        ops["node"], ops["site"] = _mapped(records["node"], self._place).reshape(-1, 2).T
        return ops

    def _adopt_bodies(self, records: Table) -> None:
        """The GPU launches a conditional node's body, so those records name no call. It is their replay's."""
        replayed = records[list(_REPLAYED.names or ())][records["graph"] != 0].astype(_REPLAYED)
        known = self._replayed = np.concatenate([self._replayed[-_RECENT:], replayed[replayed["correlation"] != 0]])
        orphans = (records["graph"] != 0) & (records["correlation"] == 0)
        for graph in np.unique(records["graph"][orphans]):
            own, siblings = orphans & (records["graph"] == graph), np.sort(known[known["graph"] == graph])
            before = np.searchsorted(siblings["start_ns"], records["start_ns"][own])
            records["correlation"][own] = np.append(np.uint64(0), siblings["correlation"])[before]

    def write(self) -> None:
        if not (self._calls or self._ranges or self._operations or len(self._early)):
            return
        ops = np.concatenate([self._early, self.operations(*self._operations)])
        sites = _mapped(ops["correlation"], lambda correlation: self._sites.get(correlation, -1))
        self._early, ops = ops[len(self._early) :][sites[len(self._early) :] < 0], ops[sites >= 0]
        ops["site"] = np.where(ops["in_graph"], ops["site"], sites[sites >= 0])
        ops["correlation"] |= self.process << PROCESS_SHIFT
        calls, ranges = _table(self._calls, CALLS, _CALL_COLUMNS), _table(self._ranges, RANGES, _RANGE_COLUMNS)
        for event in row_events(self.names.texts, ops=ops, calls=calls, ranges=ranges):
            self._emit(event)
        if self._installed:
            self._emit(InstalledLines(dict(self._installed)))
        self._calls, self._ranges, self._operations, self._installed = [], [], [], defaultdict(list)


def _table(rows: list[tuple[Any, ...]], dtype: np.dtype[Any], columns: tuple[str, ...]) -> Table:
    table = np.zeros(len(rows), dtype)
    for column, values in zip(columns, zip(*rows, strict=True), strict=False):
        table[column] = values
    return table


def _copy_name(kinds: int) -> str:
    """As torch.profiler names it, from the direction and the kinds of memory on each side, a byte each."""
    direction, source, target = kinds.to_bytes(3, "little")
    sides = f" ({_MEMORY[source]} -> {_MEMORY[target]})" if source in _MEMORY and target in _MEMORY else ""
    return f"Memcpy {_DIRECTIONS[direction] if direction < len(_DIRECTIONS) else ''}".strip() + sides


def _mapped(keys: Table, function: Callable[[int], Any]) -> Table:
    distinct, places = np.unique(keys, return_inverse=True)
    return np.array([function(key) for key in distinct.tolist()], np.int64)[places]
