"""A graph captured by hand, and what every other graph mode has in common with it."""

import contextlib
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from workbench.graphs.cuda.capture import capture, side_stream
from workbench.records.config import Config
from workbench.records.events import Event
from workbench.records.workload import Workload

WARM_UPS = 3


@dataclass(frozen=True)
class Prepared:
    """`call` takes one step on the workload's own input tensors."""

    call: Callable[[], Any]
    graph: torch.cuda.CUDAGraph | None = None
    capture_us: float | None = None
    warned: bool = False


class CaptureMode:
    """A graph captured by hand, as PyTorch's documentation has it. A subclass for each other mode."""

    warm_ups = WARM_UPS  # the eager twin takes as many, so that both are at the same step
    copies_inputs = False  # whether a call already includes copying the inputs in, and the outputs out
    unseen: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext  # hides from a tracer

    def __init__(self, workload: Workload, config: Config) -> None:
        self.workload, self.config = workload, config

    def warm_up(self) -> None:
        with side_stream():
            for _ in range(self.warm_ups):
                self.workload.step(*self.workload.inputs)

    def prepare(self) -> Prepared:
        started = time.perf_counter()
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", UserWarning)
            graph, outputs = capture(lambda: self.workload.step(*self.workload.inputs))
        capture_us, replay = (time.perf_counter() - started) * 1e6, graph.replay

        def call() -> Any:
            replay()
            return outputs

        return Prepared(call, graph, capture_us, any("graph" in str(warning.message).lower() for warning in warned))

    def evidence(self) -> list[Event]:
        """What only this mode can tell, after its calls."""
        return []
