"""Turns a finished capture into a program."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from workbench.graphs.build.capture_recorder import CaptureRecorder
from workbench.graphs.build.sharing import Transcript, share
from workbench.graphs.cuda.pools import not_owning
from workbench.graphs.cuda.segments import Segment, SegmentCapturer
from workbench.graphs.errors import Refusal, first_line
from workbench.graphs.replay.call import Call
from workbench.graphs.replay.copies import Duplicator, view_like
from workbench.graphs.replay.inputs import Inputs
from workbench.graphs.replay.program import Fetch, Outputs
from workbench.graphs.replay.steps import EagerStep, Progress
from workbench.graphs.state.reach import Reach, Slot, is_open
from workbench.graphs.state.structure import TreeSpec, flatten, is_record, with_given
from workbench.graphs.state.tensors import is_dense, is_plain, span_bytes
from workbench.records.plan import Plan, Step, Value


def flatten_result(result: Any, tensors: list[torch.Tensor], reach: Reach, parts: Sequence[Any]) -> TreeSpec:
    """Objects that the call made, such as a key-value cache, are opened, so that each call can return new ones.

    `parts` are the holders that it was given, and the objects in them.
    """
    places = {id(part): at for at, part in enumerate(parts)}

    def opens(value: Any) -> bool:
        made = hasattr(value, "__dict__") and not callable(value) and is_open(type(value))
        return is_record(value) or (made and not isinstance(value, type(torch)))

    spec = flatten(result, tensors, opens, lambda value: id(value) in reach.objects or id(value) in places)
    return with_given(spec, places) if places else spec


class Results:
    """How each tensor that leaves the call is had after a replay. It is what eager would give: a new tensor, the
    caller's own argument, the model's own state, or a view of any of these."""

    def __init__(
        self, recorder: CaptureRecorder, inputs: Inputs, call: Call, parts: Sequence[Any], *, borrow: bool, shared: bool
    ) -> None:
        """`parts` stand for the call's. `shared` says that other graphs work in the same pool."""
        self._recorder, self._inputs, self._call, self._borrow = recorder, inputs, call, borrow
        self._positions: dict[int, tuple[int, torch.Tensor]] = {}
        self._fetches: list[Fetch] = []
        self._fresh: list[torch.Tensor] = []
        self._parts, self._shared, self._views_arguments = parts, shared, False

    @property
    def leaving(self) -> list[torch.Tensor]:
        """The capture's tensors, in the order of `Outputs.fetches`."""
        return [tensor for _, tensor in self._positions.values()]

    def outputs(self, result: Any, slots: list[Slot], written: list[int]) -> Outputs:
        for index in written:
            self._require_strides(index)
        spec, order = self._add(result)
        left = [(Slot(slot.owner, slot.key, slot.is_item, slot.name), *self._add(slot.now())) for slot in slots]
        storages = {id(storage := each.untyped_storage()): (storage, each) for each in self._fresh}
        freed = {key: not_owning(storage) for key, (storage, each) in storages.items() if self._can_be_freed(each)}
        fresh = [
            view_like(each, freed[key], span_bytes(each)[0]) if (key := id(each.untyped_storage())) in freed else each
            for each in self._fresh
        ]
        copy = (lambda: fresh) if self._borrow else Duplicator(fresh)
        own_bytes = sum(storage.nbytes() for key, (storage, _) in storages.items() if key not in freed)
        return Outputs(spec, order, left, self._fetches, copy, self._views_arguments, own_bytes)

    def _can_be_freed(self, tensor: torch.Tensor) -> bool:
        """A result is copied out before another graph runs. If it stayed allocated it would split the pool's blocks.
        Only torch's own operators are sure to have put it there."""
        trace = self._recorder.trace
        buffer = trace.buffers[self._recorder.buffers.value(tensor).buffer]
        made = buffer.origin == "operator" and buffer.on_device and buffer.nbytes > 0
        return self._shared and made and trace.ops[buffer.born].name.startswith("aten.")

    def _add(self, value: Any) -> tuple[TreeSpec, list[int]]:
        tensors: list[torch.Tensor] = []
        spec = flatten_result(value, tensors, self._recorder.reach, self._parts)
        for tensor in tensors:
            if id(tensor) not in self._positions:
                self._positions[id(tensor)] = len(self._fetches), tensor
                self._fetches.append(self._fetch(tensor))
        return spec, [self._positions[id(tensor)][0] for tensor in tensors]

    def _fetch(self, tensor: torch.Tensor) -> Fetch:
        recorder, own = self._recorder, self._inputs.tensors
        if not is_plain(tensor):
            raise Refusal(f"it returns a {type(tensor).__name__} with layout {tensor.layout}, which has no one address")
        for index in (index for index, each in enumerate(own) if tensor is each):
            self._require_strides(index)
            return lambda tensors, *_: tensors[index]
        for index in (*self._inputs.copied, *range(len(self._call.tensors), len(own))):
            if tensor.untyped_storage() is own[index].untyped_storage():
                self._require_strides(index)
                distance_bytes = span_bytes(tensor)[0] - span_bytes(own[index])[0]
                return _view_of_argument(index, tensor.detach(), distance_bytes, detached=own[index].requires_grad)
        source = recorder.source(tensor)
        if isinstance(source, Value):
            return lambda _, progress, __: progress.floating[source]
        if id(tensor) in recorder.reach.objects:
            return lambda *_: tensor
        origin = recorder.trace.buffers[recorder.buffers.value(tensor).buffer].origin
        if origin == "carried":
            raise Refusal("it returns a tensor that the call before left behind (rebound state)")
        if origin in ("state", "hidden"):
            return lambda *_: source.detach()  # a view of its own, whose shape the caller may change
        at = len(self._fresh)
        self._fresh.append(source)
        if tensor.requires_grad and tensor.is_leaf and not self._borrow:
            return lambda _, __, fresh: fresh[at].requires_grad_()
        return lambda _, __, fresh: fresh[at]

    def _require_strides(self, index: int) -> None:
        """The caller would see the difference between that argument and a stand-in with other strides."""
        self._views_arguments = True
        if index < len(self._call.tensors):
            given, own = self._call.tensors[index], self._inputs.tensors[index]
            if given.stride() != own.stride() and not is_dense(given):
                raise Refusal(f"it writes or returns {self._call.names[index]}, a thin slice of a large tensor")


def _view_of_argument(index: int, view: torch.Tensor, distance_bytes: int, *, detached: bool) -> Fetch:
    dtype, shape, strides, plain = view.dtype, view.shape, view.stride(), not (view.is_conj() or view.is_neg())

    def fetch(tensors: list[torch.Tensor], *_: object) -> torch.Tensor:
        argument = tensors[index].detach() if detached else tensors[index]
        offset_bytes = int(argument.storage_offset()) * argument.element_size() + distance_bytes
        if plain and argument.dtype == dtype:
            return argument.as_strided(shape, strides, offset_bytes // dtype.itemsize)
        return view_like(view, argument.untyped_storage(), offset_bytes)

    return fetch


def link(
    recorder: CaptureRecorder, plan: Plan, transcript: Transcript | None, another: Callable[[], SegmentCapturer]
) -> tuple[list[Any], list[Segment]]:
    """The program's steps, and the graphs that they launch. `another` gives a capturer for a shared graph."""
    regions = {step.start: step for step in plan.regions}
    segments = {part[0]: part[1] for part in recorder.parts if not isinstance(part, EagerStep) and part[1].nodes}
    for start, step in regions.items():
        step.nodes = segments[start].nodes if start in segments else 0
    runs = {start: _launcher(segment) for start, segment in segments.items()}
    for leader in sorted({step.shares for step in plan.regions if step.shares is not None}):
        members = [step for step in plan.regions if step.shares == leader]
        if shared := _shared(plan, members, transcript, another):
            runs |= {step.start: run for step, run in zip(members, shared[1], strict=True)}
            segments |= {step.start: shared[0] for step in members}
    steps = [part if isinstance(part, EagerStep) else part[1].nodes and runs[part[0]] for part in recorder.parts]
    return [step for step in steps if step], list({id(segment): segment for segment in segments.values()}.values())


def _shared(plan: Plan, members: list[Step], transcript: Transcript | None, another: Any) -> Any:
    problem = "the capture took another path than the eager calls"
    if transcript is not None:
        try:
            segment, runs = share(plan.trace, members, transcript, another())
        except RuntimeError as error:
            problem = f"capturing it again raised {first_line(error)}"
        else:
            if all(step.nodes == segment.nodes for step in members):
                return segment, runs
            problem = "it launches kernels past the dispatcher"
    for step in members:
        step.shares, step.sharing = None, problem
    return None


def _launcher(segment: Segment) -> Callable[[Progress], object]:
    launch = segment.launch
    return lambda _: launch()
