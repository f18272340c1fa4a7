"""One eager call, heard at the driver: where it waits for the GPU, and which streams it leaves running."""

import contextlib
from collections.abc import Callable, Iterator
from unittest import mock

import torch

from workbench.probe.check.twins import Twin
from workbench.probe.check.values import synchronize
from workbench.probe.tracing.listening import Call
from workbench.probe.tracing.observer import Observer
from workbench.records.events import Readback, Unjoined
from workbench.records.tables import CallKind

_Clock = dict[int, int]  # for each stream, the correlation id of the last of its launches that is waited for


class Survey:
    def __init__(self) -> None:
        self.readbacks: dict[int, Readback] = {}
        self._copy = (0, "")
        self._last: dict[int, tuple[int, Unjoined]] = {}  # by stream
        self._streams: dict[int, _Clock] = {}
        self._events: dict[int, _Clock] = {}
        self._host: _Clock = {}

    def hear(self, call: Call) -> None:
        if call.kind in (CallKind.LAUNCH, CallKind.COPY, CallKind.MEMSET, CallKind.GRAPH_LAUNCH):
            self._work(call)
        elif call.kind == CallKind.SYNC:
            self._wait(call)
        elif call.function.startswith("cuEventRecord"):
            self._events[call.event] = dict(self._clock(call.stream))
        elif call.function.startswith("cuStreamWaitEvent"):
            _merge(self._clock(call.stream), self._events.get(call.event, {}))

    def unjoined(self, caller: int) -> Iterator[tuple[int, Unjoined]]:
        """Streams whose last launch neither the caller's stream nor the host waits for."""
        _merge(waited := dict(self._host), self._clock(caller))
        for stream, (correlation, launch) in self._last.items():
            if waited.get(stream, 0) < correlation:
                yield stream, launch

    def _work(self, call: Call) -> None:
        stream = _normal(call.stream)
        self._clock(stream)[stream] = call.correlation
        self._last[stream] = call.correlation, Unjoined(call.site, call.symbol or call.function)
        if call.kind == CallKind.COPY:
            self._copy = call.correlation, call.function
            if "Async" not in call.function and "DtoD" not in call.function:
                self.readbacks.setdefault(call.site, Readback(call.site, call.function))

    def _wait(self, call: Call) -> None:
        function = self._copy[1] if self._copy[0] == call.correlation - 1 else call.function
        self.readbacks.setdefault(call.site, Readback(call.site, function))
        if call.function.startswith("cuCtx"):
            self._host = {stream: last[0] for stream, last in self._last.items()}
        elif call.function.startswith("cuEvent"):
            _merge(self._host, self._events.get(call.event, {}))
        else:
            _merge(self._host, self._clock(call.stream))

    def _clock(self, stream: int) -> _Clock:
        return self._streams.setdefault(_normal(stream), {})


def readbacks(twin: Twin, observer: Observer) -> list[Readback]:
    """Libraries such as transformers skip their read-backs during capture, so the call is told that it is captured."""
    survey = Survey()
    synchronize()
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.suppress(Exception))
        for module in (torch.cuda, torch.cuda.graphs):
            stack.enter_context(mock.patch.object(module, "is_current_stream_capturing", lambda: True))
        stack.enter_context(observer.listening(survey.hear))
        twin.call()
    return list(survey.readbacks.values())


def unjoined(call: Callable[[], object], observer: Observer) -> list[Unjoined]:
    from cuda.bindings import driver

    survey, caller = Survey(), torch.cuda.current_stream().cuda_stream
    with observer.listening(survey.hear):
        call()
    synchronize()
    # An event on the legacy default stream also waits for every blocking stream.
    return [launch for stream, launch in survey.unjoined(caller) if caller or driver.cuStreamGetFlags(stream)[1]]


def _normal(stream: int) -> int:
    return 0 if stream == 1 else stream


def _merge(clock: _Clock, other: _Clock) -> None:
    for stream, correlation in other.items():
        clock[stream] = max(clock.get(stream, 0), correlation)
