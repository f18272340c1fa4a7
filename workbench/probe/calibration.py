"""Each timing method against kernels of known length."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import torch

from workbench.analysis.timings import EAGER
from workbench.graphs.cuda.capture import capture
from workbench.probe.clocks.bench import Bench, Subject
from workbench.probe.clocks.conditions import Monitor
from workbench.records.events import Emit, Stage

SPINS_US = (0, 1, 2, 5, 10, 20, 50, 100)
_BUDGET_S = 0.1
_LONG_CYCLES = 20_000_000


def calibrate(methods: Sequence[str], emit: Emit, tracer: Any = None) -> None:
    rate, monitor = cycles_per_us(), Monitor()
    bench = Bench("warm", _BUDGET_S, monitor.read, tracer)
    spins = {spin_us: functools.partial(torch.cuda._sleep, round(spin_us * rate)) for spin_us in SPINS_US}
    graphs = {spin_us: capture(spin)[0] for spin_us, spin in spins.items()}
    with tracer.unseen() if tracer else contextlib.nullcontext():
        for method in methods:
            emit(Stage(f"Calibrating: {method}"))
            for spin_us, spin in spins.items():
                for event in bench.time(
                    method, [Subject(EAGER, spin), Subject("capture", graphs[spin_us].replay)], spin_us
                ):
                    emit(event)
    emit(monitor.result())


def cycles_per_us() -> float:
    """The kernel spins on the SM's cycle counter. Two long spins give its rate, free of any clock's floor."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(3)]
    for event, cycles in zip(events, (4 * _LONG_CYCLES, _LONG_CYCLES, 2 * _LONG_CYCLES), strict=True):
        torch.cuda._sleep(cycles)  # the first only wakes the clocks
        event.record()
    torch.cuda.synchronize()
    return float(_LONG_CYCLES / (1000 * (events[1].elapsed_time(events[2]) - events[0].elapsed_time(events[1]))))
