"""The GPU's own timestamps. They remove launch time, waiting and events alike, and give each kernel's share."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch

from workbench.analysis.spans import call_times, kernel_times
from workbench.probe.clocks.cache import Evict
from workbench.probe.clocks.sampling import CannotTime
from workbench.probe.clocks.wall import waiter
from workbench.records.events import Event, KernelTimes, Samples
from workbench.records.tables import Table

if TYPE_CHECKING:
    from workbench.probe.tracing.tracer import Tracer

_PRIMERS = 3
_CALLS, _ROUND_S = 30, 0.005  # a flush takes milliseconds, so a round makes at least so many calls if they fit


class Clock:
    """A `Draw` that also keeps the records behind its samples. Marks round each call leave our own kernels out."""

    def __init__(self, call: Callable[[], object], evict: Evict | None, tracer: "Tracer") -> None:
        self._call, self._evict, self._tracer, self._wait = call, evict, tracer, waiter()
        self._rounds: list[tuple[int, Table]] = []

    def __call__(self, count: int) -> list[float]:
        mark, lost, marks = self._tracer.mark, self._tracer.lost, list[int]()
        # After a flush, the next launches wait while CUPTI takes a new buffer. These take that delay.
        for _ in range(_PRIMERS):
            torch.cuda._sleep(0)
            self._wait()
        started = time.perf_counter()
        while len(marks) < 2 * count or (len(marks) < 2 * _CALLS and time.perf_counter() - started < _ROUND_S):
            if self._evict:
                self._evict()
                self._wait()
            marks.append(mark())
            self._call()
            marks.append(mark())
            self._wait()
        count, records = len(marks) // 2, self._tracer.take_operations()
        if self._tracer.lost > lost:
            raise CannotTime("CUPTI lost records.")
        ops = _by_call(records, np.array(marks))
        if len(np.unique(ops["correlation"])) < count:
            raise CannotTime("a call ran nothing on the GPU.")
        self._rounds.append((count, ops))
        return call_times(ops)["call"].tolist()  # type: ignore[no-any-return]

    def details(self, mode: str, samples: int) -> list[Event]:
        """The other readings of the last so many calls, which are the ones that were kept as samples."""
        kept, calls = [], 0
        for count, ops in reversed(self._rounds):
            if calls < samples:
                ops["correlation"] += samples - (calls := calls + count)
                kept.append(ops)
        ops = np.concatenate(kept)
        parts = {part: values for part, values in call_times(ops).items() if part != "call"}
        return [
            *(Samples(mode, "cupti", values.tolist(), part) for part, values in parts.items()),
            KernelTimes(mode, kernel_times(ops, self._tracer.names)),
        ]


def _by_call(records: Table, marks: Table) -> Table:
    """The records between a call's two marks, with the number of that call as their correlation."""
    slots = np.searchsorted(marks, records["correlation"])
    ops: Table = records[slots % 2 == 1]
    ops["correlation"] = slots[slots % 2 == 1] // 2
    return ops
