"""Which work each stream has waited for, as vector clocks. It is followed within one window at a time."""

from typing import NamedTuple

from workbench.analysis.reduce import raw
from workbench.analysis.reduce.raw import Action

_Clock = dict[int, int]
_LEGACY = 0


class Moment(NamedTuple):
    stream: int
    tick: int


class Order:
    def __init__(self) -> None:
        self._streams: dict[int, _Clock] = {}
        self._events: dict[int, _Clock] = {}
        self._host: _Clock = {}
        self._blocking: set[int] = set()
        self._ticks = 0

    def enqueue(self, call: raw.Call, function: str) -> Moment:
        """The host waits for a copy that is not asynchronous, or may be to pageable memory."""
        stream, clock = self._enter(call, function)
        self._ticks += 1
        clock[stream] = self._ticks
        if call.action == Action.COPY and ("Async" not in function or "DtoH" in function):
            _merge(self._host, clock)
        return Moment(stream, self._ticks)

    def precedes(self, earlier: Moment, later: Moment) -> bool:
        """`later` is the last work of its stream."""
        return self._streams[later.stream].get(earlier.stream, 0) >= earlier.tick

    def is_finished(self, moment: Moment) -> bool:
        return self._host.get(moment.stream, 0) >= moment.tick

    def hear(self, call: raw.Call, function: str) -> None:
        """An event, a wait or a query has succeeded."""
        if function.startswith("cuEventRecord"):
            self._events[call.handle] = dict(self._enter(call, function)[1])
        elif function.startswith("cuStreamWaitEvent"):
            _merge(self._enter(call, function)[1], self._events.get(call.handle, {}))
        elif function.startswith("cuEvent"):
            _merge(self._host, self._events.get(call.handle, {}))
        elif function.startswith("cuStream"):
            _merge(self._host, self._enter(call, function)[1])
        else:
            self._host = dict.fromkeys(self._streams, self._ticks)

    def _enter(self, call: raw.Call, function: str) -> tuple[int, _Clock]:
        """The legacy default stream and the blocking streams wait for each other."""
        is_per_thread = call.stream == 2 or (call.stream == 0 and "_pt" in function)
        stream = -call.thread if is_per_thread else _LEGACY if call.stream == 1 else call.stream
        clock = self._streams.setdefault(stream, {})
        if is_per_thread or call.is_blocking:
            self._blocking.add(stream)
        for other in self._blocking if stream == _LEGACY else [_LEGACY] * (stream in self._blocking):
            _merge(clock, self._streams.get(other, {}))
        _merge(clock, self._host)
        return stream, clock


def _merge(clock: _Clock, other: _Clock) -> None:
    for stream, tick in other.items():
        if tick > clock.get(stream, 0):
            clock[stream] = tick
