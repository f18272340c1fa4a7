"""Triton's do_bench_cudagraph, called as it is. Many calls in one graph remove both launch time and the events' own."""

from collections.abc import Callable

import torch

from workbench.graphs.cuda.capture import reset_generators
from workbench.probe.clocks.cache import Evict
from workbench.probe.clocks.sampling import CannotTime, Draw
from workbench.probe.sites import first_line


def clock(call: Callable[[], object], evict: Evict | None) -> Draw:
    def draw(_count: int) -> list[float]:
        if evict:
            raise CannotTime("it never empties L2, so it needs a warm cache.")
        try:
            from triton.testing import do_bench_cudagraph
        except ImportError as error:
            raise CannotTime("Triton is not installed.") from error
        try:
            with torch.cuda.stream(torch.cuda.current_stream()):  # a failed capture would leave its own stream current
                return [1000 * ms for ms in do_bench_cudagraph(call, return_mode="all")]
        except RuntimeError as error:
            reset_generators()
            raise CannotTime(f"its capture raised {first_line(error.__context__ or error)}") from error

    return draw
