"""One process's GPU work, in the order in which its host launched it."""

import functools
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from workbench.analysis.accounting import Accounting, Role
from workbench.analysis.names import shorten
from workbench.analysis.steps.arrays import by_name, rows
from workbench.records.events import Window
from workbench.records.recording import Recording
from workbench.records.tables import CallKind, OpKind, Table

_COLLECTIVE = re.compile(r"(?i)[nr]ccl|all_?reduce|all_?gather|reduce_?scatter|all_?(to|2)_?all|cross_device_reduce")
_TO_HOST, _TO_DEVICE = re.compile(r"(?i)DtoH|device.{1,4}host"), re.compile(r"(?i)HtoD|host.{1,4}device")


@dataclass(frozen=True, eq=False)
class Work:
    """Arrays run beside `ops`."""

    recording: Recording
    process: int
    ops: Table
    row: Table  # in `recording.ops`
    call: Table  # in `recording.calls`; -1 where the profiler left the call out
    launched_ns: Table  # then that of the call before it
    graphed: Table
    captures: list[tuple[int, int]]  # the start and end of each

    def __len__(self) -> int:
        return len(self.ops)

    def of_call(self, column: str) -> Table:
        return np.asarray(np.append(self.recording.calls[column], 0)[self.call])

    @functools.cached_property
    def firsts(self) -> Table:
        """The first operation of each launch. A graph launch has many."""
        ids = self.ops["correlation"]
        return np.flatnonzero(np.append(True, (ids[1:] != ids[:-1]) | (ids[1:] == 0)))

    @functools.cached_property
    def families(self) -> Table:
        """Names without their sizes: a library picks another tile for another shape."""
        return by_name(self.recording.names, self.ops["name"], _family, np.int64)

    @functools.cached_property
    def computes(self) -> Table:
        return np.asarray(np.isin(self.ops["kind"], (OpKind.KERNEL, OpKind.GRAPH)))

    @functools.cached_property
    def collective(self) -> Table:
        return self._named(OpKind.KERNEL, is_collective)

    @functools.cached_property
    def to_host(self) -> Table:
        return self._named(OpKind.COPY, _TO_HOST.search) & ~self.graphed

    @functools.cached_property
    def to_device(self) -> Table:
        return (
            self._named(OpKind.COPY, lambda name: _TO_DEVICE.search(name) and not _TO_HOST.search(name)) & ~self.graphed
        )

    @functools.cached_property
    def pageable(self) -> Table:
        return self._named(OpKind.COPY, lambda name: "pageable" in name.lower()) & ~self.graphed

    @functools.cached_property
    def sync(self) -> Table:
        """The call with which the host waited for the GPU after this operation, before it launched another; or -1."""
        calls = self.recording.calls
        launchers = np.unique(self.of_call("thread")[self.computes])
        own = (calls["kind"] == CallKind.SYNC) & (calls["process"] == self.process)
        syncs = np.flatnonzero(own & np.isin(calls["thread"], launchers))[::-1]
        found = np.full(len(self) + 1, -1)
        found[np.searchsorted(self.launched_ns, calls["start_ns"][syncs], "right")] = syncs
        # ROCm's hipMemcpyWithStream, like cudaMemcpy, waits by itself.
        blocking = by_name(self.recording.names, self.of_call("name"), lambda name: "Async" not in name and bool(name))
        waits = (self.to_host & self.pageable) | ((self.to_host | self.to_device) & blocking)
        return np.asarray(np.where(waits & (self.call >= 0), self.call, found[1:]))

    @functools.cached_property
    def stretches(self) -> Table:
        """The positions between which the record is unbroken, by a capture or by the edge of a window."""
        windows = [each for each in self.recording.all(Window) if each.process == self.process]
        edges_ns = [start for start, _ in self.captures] + [
            t for each in windows for t in (each.start_ns, each.end_ns + 1)
        ]
        return np.unique([0, *np.searchsorted(self.launched_ns, np.array(edges_ns, np.int64)), len(self)])

    def _named(self, kind: OpKind, test: Callable[[str], object]) -> Table:
        names = self.ops["name"] * (self.ops["kind"] == kind)
        return by_name(self.recording.names, names, lambda name: bool(test(name)))


def is_collective(kernel: str) -> bool:
    return bool(_COLLECTIVE.search(kernel.partition("<")[0][:200]))


def work_by_process(recording: Recording, accounting: Accounting) -> Iterator[Work]:
    ops = recording.ops
    ran = (accounting.op_role != Role.DROPPED) & (accounting.op_role != Role.UNRELATED)
    for process in np.unique(ops["process"]).tolist():
        row = np.flatnonzero(ran & (ops["process"] == process))
        launched_ns = _launch_times(recording, rows(ops, row), accounting.op_call[row], process)
        order = np.lexsort((ops["correlation"][row], launched_ns))
        if len(row := row[order]):
            captures = [(each.start_ns, each.end_ns) for each in accounting.captures if each.process == process]
            graphed = accounting.op_role[row] == Role.IN_GRAPH
            yield Work(
                recording, process, rows(ops, row), row, accounting.op_call[row], launched_ns[order], graphed, captures
            )


def _launch_times(recording: Recording, ops: Table, op_call: Table, process: int) -> Table:
    """Ids count up, so work with no call was launched just after the call before its id, or before the recording."""
    calls = recording.calls
    if not (op_call >= 0).any():
        return ops["start_ns"]
    launched_ns, orphans = calls["start_ns"][op_call], np.flatnonzero(op_call < 0)
    if len(orphans):
        own = np.flatnonzero((calls["process"] == process) & (calls["correlation"] != 0))
        own = own[np.argsort(calls["correlation"][own])]
        began_ns = recording.ranges["start_ns"][:1].min(initial=calls["start_ns"][0])
        after = np.searchsorted(calls["correlation"][own], ops["correlation"][orphans])
        guessed_ns = np.append(began_ns - 1, calls["start_ns"][own] + 1)[after]
        launched_ns[orphans] = np.minimum(guessed_ns, ops["start_ns"][orphans])
    return launched_ns


def _family(name: str) -> int:
    return zlib.crc32(re.sub(r"\d+", "", shorten(name)).encode(errors="replace"))
