"""Memory that neither the driver nor torch's device allocator tells of: graph pools, pinned tensors and CuPy's pool."""

import gc
import sys
import weakref
from typing import Any

from .collector import CUPY, DEVICE, PINNED, TORCH, Collector
from .imports import when_imported


class Allocators:
    def __init__(self, collector: Collector) -> None:
        self._collector = collector
        self._pools: set[tuple[int, int]] = set()
        self._driver_allocations = -1
        self._pinned: dict[int, weakref.finalize[Any, Any]] = {}
        self._cupy_hook: Any = None
        self._on = False

    def start(self) -> None:
        self._on = True
        when_imported("cupy", self._follow_cupy)
        for segment in (segments := _segments()):  # where the collector starts after torch has
            self._collector.allocated(DEVICE, segment["address"], segment["total_size"], False)
            for block in segment["blocks"]:
                if block["state"] == "active_allocated":
                    self._collector.allocated(TORCH, block["address"], block["size"], False)
        if segments:
            self._collector.note({"torch_segments": [segment["address"] for segment in segments]})

    def stop(self) -> None:
        self._on = False
        for finalizer in self._pinned.values():
            finalizer.detach()
        if self._cupy_hook:
            self._cupy_hook.__exit__()
            if (threading := sys.modules["threading"]).getprofile() == self._hook_new_thread:
                threading.setprofile(None)

    def after_capture(self) -> None:
        if self._collector.uses_host_memory() and (torch := _torch()):
            self._follow_pinned(torch)
        pools = self._pools
        # A pool gains memory only from the driver.
        if (driver_allocations := self._collector.driver_allocations()) != self._driver_allocations:
            self._driver_allocations = driver_allocations
            pools = {(each["address"], each["total_size"]) for each in _segments() if any(each["segment_pool_id"])}
        self._collector.note({"pools": sorted(pools - self._pools), "former_pools": sorted(self._pools - pools)})
        self._pools = pools

    def is_pooled(self, address: int) -> bool:
        return any(0 <= address - start < size for start, size in self._pools)

    def _follow_pinned(self, torch: Any) -> None:
        """torch's pinned allocator reports nothing, so the storages themselves are followed."""
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            for tensor in gc.get_objects():
                if type(tensor) is torch.Tensor and tensor.is_cpu and _is_pinned(tensor):
                    storage = tensor.untyped_storage()
                    if (address := storage.data_ptr()) not in self._pinned:
                        self._collector.allocated(PINNED, address, storage.nbytes(), True)
                        self._pinned[address] = finalizer = weakref.finalize(storage, self._unpin, address)
                        finalizer.atexit = False

    def _unpin(self, address: int) -> None:
        del self._pinned[address]
        self._collector.released(PINNED, address)

    def _follow_cupy(self) -> None:
        allocated, released, cupy = self._collector.allocated, self._collector.released, CUPY

        class Hook(sys.modules["cupy"].cuda.MemoryHook):  # type: ignore[misc]
            name = "workbench"

            def malloc_postprocess(self, mem_ptr: int, mem_size: int, **_: int) -> None:
                allocated(cupy, mem_ptr, mem_size, False)

            def free_postprocess(self, mem_ptr: int, **_: int) -> None:
                released(cupy, mem_ptr)

        if self._on:
            self._cupy_hook = Hook()
            self._cupy_hook.__enter__()
            if (threading := sys.modules["threading"]).getprofile() is None:
                threading.setprofile(self._hook_new_thread)

    def _hook_new_thread(self, *_: object) -> None:
        """CuPy keeps its hooks by thread, and a profile function is what a new thread runs first."""
        sys.setprofile(None)
        self._cupy_hook.__enter__()


def _is_pinned(tensor: Any) -> bool:
    try:
        return bool(tensor.untyped_storage().data_ptr() and tensor.is_pinned())
    except RuntimeError:  # it has no storage, as a sparse tensor has none
        return False


def _torch() -> Any:
    """Torch, if the program has opened the GPU with it."""
    return sys.modules["torch"] if getattr(sys.modules.get("torch.cuda"), "_initialized", False) else None


def _segments() -> list[dict[str, Any]]:
    """Only the native allocator has any. The others' memory is the driver's.

    Not by `memory_snapshot`, which drops a reference to each of its arguments (pytorch#196366).
    """
    torch = _torch()
    is_native = torch and torch.cuda.get_allocator_backend() == "native"
    return list(torch.cuda.memory._snapshot()["segments"]) if is_native else []
