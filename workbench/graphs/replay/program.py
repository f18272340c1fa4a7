"""What replays: copies in, graph launches and eager steps in turn, and copies out."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from workbench.graphs.cuda.segments import SegmentCapturer
from workbench.graphs.errors import ReplayError
from workbench.graphs.replay.call import Call
from workbench.graphs.state.reach import Slot
from workbench.graphs.state.structure import TreeSpec, flatten, rebuild, tensors_in
from workbench.graphs.state.tensors import copy_expanded, is_expanded, is_plain, span_bytes, view_of
from workbench.records.plan import Op, Value

# Tensors with no fixed address: those on the host, and those whose size depends on the data. Each replay makes its own.
Floating = dict[Value, torch.Tensor]
Source = torch.Tensor | Value
Fetch = Callable[[list[torch.Tensor], Floating], torch.Tensor]
_ALIGNMENT_BYTES = 16


class Inputs:
    """The tensors that the graphs read in place of the caller's."""

    def __init__(self, call: Call, mutated: set[str]) -> None:
        self.tensors = list(call.tensors)
        own = {index for index, static in enumerate(call.static) if not static}
        for members, same, _ in call.key.aliasing:
            if members[0] in own:
                twins = _laid_out_alike([call.tensors[index] for index in members])
                for index, first in zip(members, same, strict=True):
                    self.tensors[index] = twins[first]
        for index in own:
            if (tensor := self.tensors[index]) is call.tensors[index]:
                keyed = call.names[index] in mutated
                self.tensors[index] = _laid_out_alike([tensor])[0] if keyed else torch.empty_like(tensor)
        self.copied = sorted(own)
        self.loads = [(index, copier(self.tensors[index])) for index in self.copied]
        apart = call.spec is None and not call.key.aliasing and not any(call.static)
        self._layouts = [_layout(tensor) for tensor in call.tensors] if apart else None
        self._modes = call.key.modes[:2]

    def take(self, args: tuple[Any, ...]) -> bool:
        """Whether these positional arguments can be copied in, whatever else the call's key may hold."""
        layouts = [_layout(value) for value in args if type(value) is torch.Tensor and is_plain(value)]
        fit = layouts == self._layouts and len(layouts) == len(args)
        return fit and (torch.is_grad_enabled(), torch.is_inference_mode_enabled()) == self._modes

    def load(self, tensors: list[torch.Tensor]) -> None:
        for index, copy in self.loads:
            copy(tensors[index])


def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.device, tensor.requires_grad


def _laid_out_alike(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """New tensors with the same strides, which overlap as these do."""
    spans = [span_bytes(tensor) for tensor in tensors]
    start = min(first for first, _ in spans) // _ALIGNMENT_BYTES * _ALIGNMENT_BYTES
    block = torch.zeros(max(last for _, last in spans) - start, dtype=torch.uint8, device=tensors[0].device)
    return [
        view_of(block.untyped_storage(), each.dtype, (first - start) // each.element_size(), each.shape, each.stride())
        for each, (first, _) in zip(tensors, spans, strict=True)
    ]


def copier(target: torch.Tensor) -> Callable[[torch.Tensor], object]:
    return functools.partial(copy_expanded, target) if is_expanded(target) else target.copy_


def call_eagerly(op: Op, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A collective's handle cannot be waited for inside a capture, so wait now and hand back one that is done."""
    result = func(*args, **kwargs)
    if not op.name.startswith("c10d."):
        return result
    c10d: Any = torch._C._distributed_c10d
    *tensors, handle = result if isinstance(result, tuple) else (result,)
    if not isinstance(handle, torch.ScriptObject) or (work := c10d.Work.unbox(handle)) is None:
        return result
    work.wait()
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(tensors_in(tensors))
    done = c10d._create_work_from_future(future).boxed()
    return (*tensors, done) if tensors else done


@dataclass
class EagerStep:
    op: Op
    func: Callable[..., Any]
    arguments: TreeSpec
    sources: list[Source]
    modes: Callable[[], Any]  # the context that it ran in
    targets: list[Source | None] = field(default_factory=list)  # for each result; None if it is an input's memory

    def __call__(self, floating: Floating) -> None:
        given = (floating[source] if isinstance(source, Value) else source for source in self.sources)
        args, kwargs = rebuild(self.arguments, given)
        with self.modes():
            result = call_eagerly(self.op, self.func, args, kwargs)
        results: list[torch.Tensor] = []
        flatten(result, results)
        if len(results) != len(self.targets):
            raise ReplayError(f"{self.op} gave {len(results)} tensors, but {len(self.targets)} during capture")
        for tensor, target in zip(results, self.targets, strict=True):
            if isinstance(target, Value):
                floating[target] = tensor
            elif target is not None:
                self._store(tensor, target)

    def _store(self, tensor: torch.Tensor, target: torch.Tensor) -> None:
        if tensor.shape != target.shape or tensor.dtype != target.dtype:
            raise ReplayError(
                f"{self.op} gave {tensor.dtype}{list(tensor.shape)}, but {target.dtype}{list(target.shape)} during "
                "capture, and the graphs after it are fixed to that"
            )
        copier(target)(tensor.detach())


@dataclass
class Program:
    inputs: Inputs
    capturers: list[SegmentCapturer]
    steps: list[Callable[[Floating], object]]
    write_backs: list[tuple[int, bool]]  # an argument, and whether autograd should know that it changed
    result: TreeSpec
    fetches: list[Fetch]  # each distinct tensor of the result, and of what the call leaves in the model
    order: list[int]  # of the result's tensors, in `fetches`
    published: list[tuple[Slot, TreeSpec, list[int]]]
    held: list[Any]  # memory that the graphs point to

    def run(self, tensors: list[torch.Tensor]) -> Any:
        self.capturers[0].follow_stream()
        for index, copy in self.inputs.loads:
            copy(tensors[index])
        floating: Floating = {}
        for step in self.steps:
            step(floating)
        for index, counted in self.write_backs:
            copier(tensors[index] if counted else tensors[index].data)(self.inputs.tensors[index])
        fetched = [fetch(tensors, floating) for fetch in self.fetches]
        for slot, spec, order in self.published:
            slot.put(rebuild(spec, map(fetched.__getitem__, order)))
        return rebuild(self.result, map(fetched.__getitem__, self.order))
