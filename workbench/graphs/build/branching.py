"""A second capture of a call, with each operator on the stream that the schedule gives it."""

from collections.abc import Callable
from typing import Any

from workbench.graphs.build.capture_recorder import CaptureRecorder
from workbench.graphs.errors import Refusal
from workbench.graphs.planning.branches import Schedule
from workbench.graphs.state.tensors import Storage
from workbench.records.plan import Op, Trace


class BranchRecorder(CaptureRecorder):
    """The schedule is right only for the trace that it was made from, so any difference ends the capture."""

    def __init__(self, schedule: Schedule, expected: Trace, *setting: Any) -> None:
        super().__init__(*setting)
        self._schedule, self._expected = schedule, expected
        self._awaited = {need for needs in schedule.waits.values() for need in needs}
        self._events: dict[int, Any] = {}
        self._held: dict[int, Storage | None] = {}
        self._forked: set[int] = set()
        self._fork: Any = None

    def performed(self, op: Op, results: list[Any]) -> None:
        at, expected = len(self.trace.ops) - 1, self._expected.ops
        if at >= len(expected) or _accesses(op) != _accesses(expected[at]):
            raise Refusal(f"its second capture took another path, at {op}")
        super().performed(op, results)

    def _run(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        at, schedule, capturer = len(self.trace.ops), self._schedule, self._capturer
        if capturer.forked():
            raise Refusal("it uses streams of its own")
        if (stream := schedule.streams.get(at)) is None:
            return super()._run(func, args, kwargs)
        self._fork = self._fork or capturer.mark(0)  # before the region's first launch
        if stream and stream not in self._forked:
            self._forked.add(stream)
            capturer.wait(stream, self._fork)
        for need in schedule.waits.get(at, ()):
            capturer.wait(stream, self._events[need])
        for number in schedule.releases.get(at, ()):
            del self._held[number]
        self._held |= {number: self.buffers.storage(number) for number in schedule.holds.get(at, ())}
        with capturer.on(stream):
            result = super()._run(func, args, kwargs)
        if at in self._awaited:
            self._events[at] = capturer.mark(stream)
        return result

    def _end_segment(self, op: Op | None) -> None:
        self._look_for_foreign()
        if self.foreign:
            raise Refusal("it launches kernels past the dispatcher")
        if op is None and len(self.trace.ops) != len(self._expected.ops):
            raise Refusal("its second capture ended early")
        for stream in sorted(self._forked):
            self._capturer.wait(0, self._capturer.mark(stream))
        self._last_nodes = self._capturer.last_nodes()
        self._held, self._forked, self._fork = {}, set(), None
        super()._end_segment(op)


def _accesses(op: Op) -> tuple[Any, ...]:
    return op.name, *([value.buffer for value in values] for values in (op.inputs, op.writes, op.outputs))
