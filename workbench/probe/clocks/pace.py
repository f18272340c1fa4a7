"""How fast the host is while samples are taken. A shared or throttled core stretches every launch alike."""

import statistics
import time

import torch

from workbench.probe.clocks.wall import waiter

_LAUNCHES = 6


class Pace:
    """The host's time to launch a kernel that does nothing."""

    def __init__(self) -> None:
        self._wait, self._values_us = waiter(), list[float]()

    def read(self) -> None:
        if not torch.cuda.is_initialized():
            return
        started = time.perf_counter_ns()
        for _ in range(_LAUNCHES):
            torch.cuda._sleep(0)
        self._values_us.append((time.perf_counter_ns() - started) / _LAUNCHES / 1000)
        self._wait()

    @property
    def median_us(self) -> float | None:
        return round(statistics.median(self._values_us), 4) if self._values_us else None
