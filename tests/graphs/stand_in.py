"""Captures and replays CPU tensors as CUDA would GPU ones: fixed memory, frozen scalars and no Python.

It is as unkind as a GPU may be. A launch wipes what later graphs of its pool had made, and branches run in the order
that is furthest from the program's.
"""

import contextlib
import itertools
import weakref
from dataclasses import dataclass, field

import torch
from torch.utils._pytree import tree_map_only

from workbench.graphs.cuda.backend import Backend
from workbench.graphs.cuda.segments import Segment, SegmentCapturer
from workbench.graphs.state.structure import tensors_in
from workbench.graphs.state.tensors import view_of, whole

_numbers = itertools.count()


def _pinned(tensor):
    """Like a kernel's argument, it stays where it is if the tensor moves."""
    return view_of(tensor.untyped_storage(), tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride())


class CpuPool:
    def __init__(self, device):
        self.device, self.reserve_bytes = device, 0
        self.capturers = weakref.WeakSet()

    def follow_stream(self):
        pass

    def nbytes(self):
        return max((sum(each.nbytes() for each in capturer.made) for capturer in self.capturers), default=0)

    def work(self, capturer):
        """A later capture may have been given any memory that this one had freed."""
        for later in (each for each in self.capturers if each.number > capturer.number and each.ran):
            later.ran = False
            for storage in later.made:
                whole(storage).fill_(0x7F)
        capturer.ran = True


@dataclass
class _Launch:
    func: object
    args: tuple
    kwargs: dict
    targets: list
    after: set = field(default_factory=set)


class CpuCapturer(SegmentCapturer):
    def __init__(self, pool, *, randomness, beside=None, branches=1):
        self.pool, self.notes, self.made, self.ran = pool, [], [], True
        self._width, self.number = branches, next(_numbers)
        pool.capturers.add(self)
        self.begin()

    def session(self):
        return contextlib.nullcontext()

    def begin(self):
        self._calls, self._branch, self._tails = [], 0, [set() for _ in range(self._width)]

    def run(self, func, args, kwargs):
        if func.name() == "test_graphs::waits":
            raise RuntimeError("operation not permitted when stream is capturing")
        given = tree_map_only(torch.Tensor, _pinned, (args, kwargs))
        result = func(*args, **kwargs)
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            targets = [_pinned(tensor) for tensor in tensors_in(result)]
            self._calls.append(_Launch(func, *given, targets, self._tails[self._branch]))
            self._tails[self._branch] = {len(self._calls) - 1}
            known = {id(each.untyped_storage()) for each in tensors_in([*args, *kwargs.values()])}
            self.made += [each.untyped_storage() for each in targets if id(each.untyped_storage()) not in known]
        return result

    def mark(self, branch):
        return [self._tails[branch]]

    def wait(self, branch, event):
        self._tails[branch] = self._tails[branch] | event[0]

    @contextlib.contextmanager
    def on(self, branch):
        self._branch = branch
        yield
        self._branch = 0

    def end(self, *, run):
        calls, this = self._latest_first(), weakref.ref(self)
        assert len(calls) == len(self._calls), "a branch was not joined"

        def launch():
            with torch.inference_mode(), torch._C._DisableAutocast():
                this().pool.work(this())
                for call in calls:
                    results = tensors_in(call.func(*call.args, **call.kwargs))
                    for target, result in zip(call.targets, results, strict=True):
                        if result.data_ptr() != target.data_ptr():
                            target.copy_(result)

        return Segment(launch, len(calls))

    def _latest_first(self):
        order, stack = {}, sorted(self._tails[0])
        while stack:
            if waiting := sorted(at for at in self._calls[stack[-1]].after if at not in order):
                stack += waiting
            else:
                order[stack.pop()] = None
        return [self._calls[at] for at in order]

    def last_nodes(self):
        return len(self._calls)

    def broken(self):
        return False

    dropping = forked = finish = broken

    def reserve_workspace(self, dtype):
        pass


class CpuBackend(Backend):
    capturer, pool = CpuCapturer, CpuPool

    def choose(self, tensors):
        return torch.device("cpu")
