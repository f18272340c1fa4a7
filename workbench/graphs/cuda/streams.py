"""The stream that a transform captures on, and the tripwire that keeps a launch from being dropped."""

import contextlib
import weakref
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch


@dataclass
class _Handles:
    stream: int
    tripwire: int
    event: int
    workspace_pool: Any
    workspace_bytes: int = 0


# Torch remembers each stream's cuBLAS workspace for good, so streams are used again.
_idle: dict[int, list[_Handles]] = defaultdict(list)


class CaptureStream:
    """A non-blocking stream, since from 2.12 torch waits for the default stream while it captures."""

    def __init__(self, device: torch.device) -> None:
        from cuda.bindings import driver

        self._driver, self._device, self._armed = driver, device, False
        idle = _idle[device.index]
        self._handles = idle.pop() if idle else self._create()
        weakref.finalize(self, idle.append, self._handles)
        self.raw = self._handles.stream
        self.stream = torch.cuda.ExternalStream(self.raw, device)

    def arm(self) -> None:
        """While a blocking stream is part of a capture, a launch on the default stream is an error, and not a silent
        drop. So one joins the open capture, and gets no work."""
        self._order(self.raw, self._handles.tripwire)
        self._armed = True

    def disarm(self) -> None:
        """A capture can end only once each stream that was forked has been joined."""
        armed, self._armed = self._armed, False
        if armed:
            self._order(self._handles.tripwire, self.raw)

    @contextlib.contextmanager
    def allocating_workspace(self) -> Iterator[None]:
        """cuBLAS keeps a workspace for each stream and thread, and graphs point into it. In a graph's pool it would
        outlast the graph and pin the pool. In the common one, torch.compile would free it, and so would destroying
        another graph of this stream (pytorch#193402). So it gets a pool that lasts."""
        before = torch.cuda.memory_allocated(self._device)
        torch._C._cuda_beginAllocateCurrentStreamToPool(self._device.index, self._handles.workspace_pool)
        try:
            yield
        finally:
            torch._C._cuda_endAllocateToPool(self._device.index, self._handles.workspace_pool)
        self._handles.workspace_bytes += max(0, torch.cuda.memory_allocated(self._device) - before)

    @property
    def workspace_bytes(self) -> int:
        return self._handles.workspace_bytes

    def _create(self) -> _Handles:
        driver = self._driver
        with torch.cuda.device(self._device):
            stream = _checked(driver.cuStreamCreate(int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)))
            tripwire = _checked(driver.cuStreamCreate(int(driver.CUstream_flags.CU_STREAM_DEFAULT)))
            event = _checked(driver.cuEventCreate(int(driver.CUevent_flags.CU_EVENT_DISABLE_TIMING)))
        return _Handles(int(stream), int(tripwire), int(event), torch.cuda.graph_pool_handle())

    def _order(self, first: int, then: int) -> None:
        _checked(self._driver.cuEventRecord(self._handles.event, first))
        _checked(self._driver.cuStreamWaitEvent(then, self._handles.event, 0))


def _checked(returned: tuple[Any, ...]) -> Any:
    if returned[0]:
        raise RuntimeError(f"the CUDA driver gave {returned[0]!r}")
    return returned[-1]
