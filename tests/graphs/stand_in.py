"""Captures and replays CPU tensors as CUDA would GPU ones: fixed memory, frozen scalars and no Python."""

import contextlib

import torch
from torch.utils._pytree import tree_map_only

from workbench.graphs.cuda.backend import Backend
from workbench.graphs.cuda.segments import Segment, SegmentCapturer
from workbench.graphs.state.structure import tensors_in
from workbench.graphs.state.tensors import view_of


def _pinned(tensor):
    """Like a kernel's argument, it stays where it is if the tensor moves."""
    return view_of(tensor.untyped_storage(), tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())


class CpuCapturer(SegmentCapturer):
    def __init__(self, device, *, randomness, beside=None):
        self.notes, self._calls = [], []

    def session(self):
        return contextlib.nullcontext()

    def begin(self):
        self._calls = []

    def run(self, func, args, kwargs):
        if func.name() == "test_graphs::waits":
            raise RuntimeError("operation not permitted when stream is capturing")
        given = tree_map_only(torch.Tensor, _pinned, (args, kwargs))
        result = func(*args, **kwargs)
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            self._calls.append((func, *given, [_pinned(tensor) for tensor in tensors_in(result)]))
        return result

    def end(self, *, run):
        calls = self._calls

        def launch():
            with torch.inference_mode(), torch._C._DisableAutocast():
                for func, args, kwargs, targets in calls:
                    for target, result in zip(targets, tensors_in(func(*args, **kwargs)), strict=True):
                        if result.data_ptr() != target.data_ptr():
                            target.copy_(result)

        return Segment(launch, len(calls))

    def last_nodes(self):
        return len(self._calls)

    def broken(self):
        return False

    dropping = forked = finish = follow_stream = broken

    def reserve_workspace(self, dtype):
        pass

    def pool_bytes(self):
        return 0


class CpuBackend(Backend):
    capturer = CpuCapturer

    def choose(self, tensors):
        return torch.device("cpu")
