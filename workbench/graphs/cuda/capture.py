"""One capture that leaves the process usable even when it fails."""

import contextlib
import gc
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

_T = TypeVar("_T")


def capture(
    work: Callable[[], _T], begin: Callable[[Callable[[], None]], None] = operator.call
) -> tuple[torch.cuda.CUDAGraph, _T]:
    """Captures `work` on a stream of its own. If the work raises, that error comes out, not CUDA's later one."""
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    torch.cuda.synchronize()
    with no_collection(), torch.cuda.stream(torch.cuda.Stream()):
        begin(lambda: graph.capture_begin(pool))
        try:
            result = work()
        except BaseException:
            with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
                end_capture(graph, pool)
            raise
        end_capture(graph, pool)
    torch.cuda.synchronize()
    return graph, result


def end_capture(graph: torch.cuda.CUDAGraph, pool: Any) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        _release(pool)
        raise


def _release(pool: Any) -> None:
    """A failed capture_end leaves the allocator routing into the pool, and the generator believing that it captures."""
    with contextlib.suppress(RuntimeError):
        torch._C._cuda_endAllocateToPool(torch.cuda.current_device(), pool)
    reset_generators()


def reset_generators() -> None:
    """Only a capture that ends well takes the generator out of capture mode, so make an empty one."""
    with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"), side_stream():
        empty = torch.cuda.CUDAGraph()
        empty.capture_begin()
        empty.capture_end()


@contextlib.contextmanager
def no_collection() -> Iterator[None]:
    """Destroying another graph, or an event, in the middle of a capture would end it with an error."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextlib.contextmanager
def side_stream() -> Iterator[None]:
    """Warm-up belongs off the default stream: autograd ties its nodes to the stream that first ran them."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        yield
    torch.cuda.synchronize()
