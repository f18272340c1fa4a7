"""The memory that graphs work in. Those that never run at once can share it: each overwrites what the others left."""

import contextlib
from typing import cast

import torch

from workbench.graphs.cuda.streams import CaptureStream
from workbench.graphs.state.tensors import Storage


class Pool:
    """The allocator gives a freed block only to the stream that had it, so a pool has its own capture streams."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.handle = device, torch.cuda.graph_pool_handle()
        self.room_bytes = 0  # the live memory of the largest call that it was made for
        self.reserve_bytes = 0  # that the next capture takes as one block, for it and later ones to split
        self._streams: list[CaptureStream] = []
        self._keeper: torch.cuda.CUDAGraph | None = None
        self._nbytes: int | None = None
        self._last = torch.cuda.current_stream(device)

    def stream(self, number: int) -> CaptureStream:
        """The first begins and ends each capture. Ask for the others before one begins."""
        while len(self._streams) <= number:
            self._streams.append(CaptureStream(self.device))
        return self._streams[number]

    def reserve(self) -> None:
        """In an open capture."""
        nbytes, self.reserve_bytes = self.reserve_bytes, 0
        if nbytes:
            with contextlib.suppress(torch.OutOfMemoryError):
                torch.UntypedStorage(nbytes, device=self.device)

    def captured(self, graph: torch.cuda.CUDAGraph) -> None:
        """Torch takes no more captures into a pool whose graphs have all gone, so one is kept."""
        self._keeper, self._nbytes = self._keeper or graph, None

    def follow_stream(self) -> None:
        """Calls share buffers, so one on another stream has to wait for the call before."""
        if torch._C._cuda_getCurrentRawStream(self.device.index) != self._last.cuda_stream:
            current = torch.cuda.current_stream(self.device)
            current.wait_stream(self._last)
            self._last = current

    def workspace_bytes(self) -> int:
        return sum(each.workspace_bytes for each in self._streams)

    def nbytes(self) -> int:
        """`torch.cuda.memory_snapshot` drops a reference to each of its arguments, and so corrupts Python's heap once a
        pool's number is past 256 (pytorch#196366). `_snapshot` passes none."""
        if self._nbytes is None:
            segments = torch.cuda.memory._snapshot()["segments"]
            self._nbytes = sum(each["total_size"] for each in segments if tuple(each["segment_pool_id"]) == self.handle)
        return self._nbytes


def not_owning(storage: Storage) -> Storage:
    """The same memory, which a pool keeps mapped after it has been freed."""
    made = torch._C._construct_storage_from_data_pointer(storage.data_ptr(), storage.device, storage.nbytes())
    return cast(Storage, made)
