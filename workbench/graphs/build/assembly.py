"""Turns a finished capture into a program."""

from collections.abc import Callable
from typing import Any

import torch

from workbench.graphs.build.capture_recorder import CaptureRecorder
from workbench.graphs.build.sharing import Transcript, share
from workbench.graphs.cuda.segments import Segment, SegmentCapturer
from workbench.graphs.errors import Refusal, first_line
from workbench.graphs.replay.program import EagerStep, Fetch, Floating, Inputs
from workbench.graphs.state.reach import Reach, is_open
from workbench.graphs.state.structure import TreeSpec, flatten, is_record
from workbench.graphs.state.tensors import is_plain, view_of
from workbench.records.plan import Plan, Step, Value


def flatten_result(result: Any, tensors: list[torch.Tensor], reach: Reach) -> TreeSpec:
    """Objects that the call made, such as a key-value cache, are opened, so that each call can return new ones."""

    def opens(value: Any) -> bool:
        made = hasattr(value, "__dict__") and not callable(value) and is_open(type(value))
        return id(value) not in reach.objects and (is_record(value) or (made and not isinstance(value, type(torch))))

    return flatten(result, tensors, opens)


class Results:
    """How each tensor that leaves the call is had after a replay. It is what eager would give: a new tensor, the
    caller's own argument, or the model's own state."""

    def __init__(self, recorder: CaptureRecorder, inputs: Inputs, written: set[int]) -> None:
        self._builder, self._inputs, self._written = recorder, inputs, written
        self._positions: dict[int, tuple[int, torch.Tensor]] = {}
        self.fetches: list[Fetch] = []

    def add(self, value: Any, *, borrow: bool) -> tuple[TreeSpec, list[int]]:
        tensors: list[torch.Tensor] = []
        spec = flatten_result(value, tensors, self._builder.reach)
        for tensor in tensors:
            if id(tensor) not in self._positions:
                self._positions[id(tensor)] = len(self.fetches), tensor
                self.fetches.append(self._fetch(tensor, borrow))
        return spec, [self._positions[id(tensor)][0] for tensor in tensors]

    def _fetch(self, tensor: torch.Tensor, borrow: bool) -> Fetch:
        if not is_plain(tensor):
            raise Refusal(f"it returns a {type(tensor).__name__} with layout {tensor.layout}, which has no one address")
        for index, own in enumerate(self._inputs.tensors):
            if tensor is own:
                return lambda tensors, _: tensors[index]
        for index in self._written:
            own = self._inputs.tensors[index]
            if tensor.untyped_storage() is own.untyped_storage() and tensor.dtype == own.dtype:
                return _view_of_argument(index, tensor, int(tensor.storage_offset() - own.storage_offset()))
        source = self._builder.source(tensor)
        if isinstance(source, Value):
            return lambda _, floating: floating[source]
        if id(tensor) in self._builder.reach.objects:
            return lambda *_: tensor
        origin = self._builder.trace.buffers[self._builder.buffers.value(tensor).buffer].origin
        if origin == "carried":
            raise Refusal("it returns a tensor that the call before left behind (rebound state)")
        if origin in ("state", "hidden"):
            return lambda *_: source.detach()  # a view of its own, whose shape the caller may change
        return (lambda *_: source) if borrow else (lambda *_: source.clone())


def _view_of_argument(index: int, view: torch.Tensor, distance: int) -> Fetch:
    dtype, shape, strides = view.dtype, view.shape, view.stride()

    def fetch(tensors: list[torch.Tensor], _: Floating) -> torch.Tensor:
        offset = int(tensors[index].storage_offset()) + distance
        return view_of(tensors[index].untyped_storage(), dtype, offset, shape, strides)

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


def _launcher(segment: Segment) -> Callable[[Floating], object]:
    launch = segment.launch
    return lambda _: launch()
