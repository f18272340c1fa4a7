"""What a captured forward saves for its backward. It lies in the graph's memory, which the next replay overwrites."""

import contextlib
import functools
import itertools
import operator
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from workbench.graphs.backward.stages import Stage
from workbench.graphs.errors import Refusal
from workbench.graphs.state.tensors import Storage, is_plain, whole

_MODIFIED = (
    "one of the variables needed for gradient computation has been modified by an inplace operation: a tensor "
    "of shape {} was written between a graphed forward and its backward"
)
_VERSION = operator.attrgetter("_version")


class Saved:
    """One tensor. Autograd checks no version once hooks have packed it."""

    def __init__(self, tensor: torch.Tensor) -> None:
        with torch._C._DisableTorchDispatch():  # it is none of the model's operators
            self.tensor = tensor if tensor.grad_fn is None else tensor.detach()  # a leaf may be given other data
        self.version, self.on_host_when_eager = tensor._version, False
        self.stale = False  # whether it has been written since the forward whose backward is running
        self.unpacked: list[Saved] | None = None  # where to say that it is asked for

    def unpack(self) -> torch.Tensor:
        """Attention keeps its dropout's seed on the GPU under capture, and its eager backward reads it on the host."""
        if self.stale:
            raise RuntimeError(_MODIFIED.format(list(self.tensor.shape)))
        if self.unpacked is not None:
            self.unpacked.append(self)
        moved = self.on_host_when_eager and not torch.cuda.is_current_stream_capturing()
        return self.tensor.cpu() if moved else self.tensor


class Versions:
    """At one forward, of the saved tensors that the caller can write to. `tensors` are the caller's for each."""

    def __init__(self, saved: list[Saved], tensors: list[torch.Tensor]) -> None:
        self._saved, self._tensors = saved, tensors
        self._versions, self._addresses = self._now()

    def unchanged(self) -> bool:
        return self._now() == (self._versions, self._addresses)

    def require(self) -> None:
        for each in self._stale():
            raise RuntimeError(_MODIFIED.format(list(each.tensor.shape)))

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """As in eager, it is an error only if a node that runs asks for one that was written."""
        for each in (stale := self._stale()):
            each.stale = True
        try:
            yield
        finally:
            for each in stale:
                each.stale = False

    def _stale(self) -> list[Saved]:
        return list(itertools.compress(self._saved, map(operator.ne, map(_VERSION, self._tensors), self._versions)))

    def _now(self) -> tuple[list[int], list[int]]:
        return list(map(_VERSION, self._tensors)), list(map(torch.Tensor.data_ptr, self._tensors))


class Saving:
    """Collects them during a capture."""

    def __init__(self) -> None:
        self._saved: list[weakref.ref[Saved]] = []
        self.sequence = range(0)  # of the nodes that the capture made

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        first = torch._C._autograd._get_sequence_nr()
        with torch.autograd.graph.saved_tensors_hooks(self._pack, Saved.unpack):
            yield
        self.sequence = range(first, torch._C._autograd._get_sequence_nr())

    def _alive(self) -> list[Saved]:
        """Those whose nodes are still alive."""
        alive = [each for reference in self._saved if (each := reference()) is not None]
        if not all(is_plain(each.tensor) for each in alive):
            raise Refusal("its backward needs a sparse, nested or wrapper tensor, which has no single address")
        if any(each.tensor._version != each.version for each in alive):
            raise Refusal("it writes to a tensor after autograd has saved it for backward")
        return alive

    def by_stage(self, stages: list[Stage]) -> dict[Stage, list[Saved]]:
        """A node that shows none of its tensors, as one that writes to a view does, may be of any stage."""
        alive, found = self._alive(), {stage: list[Saved]() for stage in stages}
        for stage, own in found.items():
            for each in alive:
                each.unpacked = own
            for node in stage.nodes:
                for name in _saved_names(node.__class__):
                    getattr(node, name)
        for each in alive:
            each.unpacked = None
        strays = set(alive).difference(*found.values())
        return {stage: own + [each for each in alive if each in strays] for stage, own in found.items()}

    def _pack(self, tensor: torch.Tensor) -> Saved:
        self._saved.append(weakref.ref(saved := Saved(tensor)))
        return saved


@functools.cache
def _saved_names(kind: Any) -> list[str]:
    return [name.removeprefix("_raw") for name in dir(kind) if name.startswith("_raw_saved_")]


class Activations:
    """Those of one stage in one call. They are copied out only if another call needs the memory before the backward."""

    def __init__(self, memory: list[torch.Tensor], call: int) -> None:
        self._memory, self.call = memory, call
        self._copy: torch.Tensor | None = None
        self.resident = True

    def move_out(self) -> None:
        if self._memory and self._copy is None:
            self._copy = torch.cat(self._memory)
        self.resident = False

    def move_in(self) -> None:
        if self._copy is not None:
            torch._foreach_copy_(self._memory, self._copy.split([len(each) for each in self._memory]))
            if self._copy.is_cuda:  # it may have been made on another stream, which would get its memory back at once
                self._copy.record_stream(torch.cuda.current_stream(self._copy.device))
        self.resident = True


class Residents:
    """The activations that are in the graph's memory, and that a backward may yet ask for."""

    def __init__(self) -> None:
        self._inside: weakref.WeakSet[Activations] = weakref.WeakSet()

    def add(self, memory: list[torch.Tensor], call: int) -> Activations:
        self._inside.add(activations := Activations(memory, call))
        return activations

    def vacate(self, but: int | None = None) -> None:
        """Stages may share memory, so all of another call's go."""
        for each in [each for each in self._inside if each.call != but]:
            each.move_out()
            self._inside.discard(each)

    def bring(self, activations: Activations) -> None:
        if not activations.resident:
            self.vacate(but=activations.call)
            activations.move_in()
            self._inside.add(activations)


def as_bytes(storages: list[Storage]) -> list[torch.Tensor]:
    return [whole(each) for each in {id(storage): storage for storage in storages}.values() if each.nbytes()]
