"""One graph for regions that repeat.

A region's own graph reads and writes pool memory that holds other tensors by the time that its twin runs. So the
shared graph is captured again from the operators, on buffers of its own, and each region copies in and out.
"""

from collections.abc import Callable
from typing import Any

import torch

from workbench.graphs.cuda.segments import Segment, SegmentCapturer
from workbench.graphs.optrace.buffers import Buffers
from workbench.graphs.planning.repeats import buffers_of, made_in
from workbench.graphs.state.structure import TreeSpec, flatten, rebuild, tensors_in
from workbench.graphs.state.tensors import Storage, view_of, whole
from workbench.records.plan import Op, Step, Trace

Pairs = list[tuple[Storage, Storage]]  # target and source


class Transcript:
    """What it takes to run a capture's operators again: their functions, and the memory at each region's edges."""

    def __init__(self) -> None:
        self.calls: dict[int, tuple[Callable[..., Any], TreeSpec]] = {}
        self.edges: dict[int, dict[int, Storage]] = {}  # by a region's first operator, and then by buffer

    def note(self, trace: Trace, buffers: Buffers, start: int, op: Op, call: tuple[Any, Any, Any]) -> None:
        """An operator of the region that began at `start`. What it reads from before then is an input."""
        self.calls[len(trace.ops)] = call[0], flatten(call[1:], [])
        region, edges = Step(True, start, len(trace.ops), ""), self.edges.setdefault(start, {})
        for number in (value.buffer for value in op.inputs if not made_in(trace, region, value.buffer)):
            if (storage := buffers.storage(number)) is not None:
                edges[number] = storage

    def hold(self, trace: Trace, buffers: Buffers, start: int) -> None:
        """A region has ended. What it made and is still alive is its result."""
        for number in buffers_of(trace, Step(True, start, len(trace.ops), "")):
            if (storage := buffers.storage(number)) is not None:
                self.edges.setdefault(start, {})[number] = storage


def share(
    trace: Trace, steps: list[Step], transcript: Transcript, capturer: SegmentCapturer
) -> tuple[Segment, list[Any]]:
    """The graph, and for each of the regions a step that runs it."""
    numbers = [buffers_of(trace, step) for step in steps]
    edges = [
        [transcript.edges[step.start].get(number) for number in own] for step, own in zip(steps, numbers, strict=True)
    ]
    columns = dict(zip(numbers[0], zip(*edges, strict=True), strict=True))  # by the first region's buffer
    given = [number for number in columns if not made_in(trace, steps[0], number)]
    copied = [number for number in given if len(set(map(id, columns[number]))) > 1]
    own: dict[int, Any] = {number: columns[number][0] for number in given}
    own |= {number: whole(own[number]).clone().untyped_storage() for number in copied}
    results = [number for number in columns if number not in given and any(s is not None for s in columns[number])]
    with capturer.session():
        capturer.begin()
        _run_again(trace, steps[0], transcript, capturer, own, {*given, *results})
        segment = capturer.end(run=False)
    written = {value.buffer for op in trace.ops[steps[0].start : steps[0].stop] for value in op.writes}
    leaving = results + [number for number in copied if number in written]
    shared = []
    for member in range(len(steps)):
        load = _copier([(own[number], columns[number][member]) for number in copied])
        store = _copier([(columns[n][member], own[n]) for n in leaving if columns[n][member] is not None])
        shared.append(_between(load, segment.launch, store))
    return segment, shared


def _run_again(
    trace: Trace, step: Step, transcript: Transcript, capturer: SegmentCapturer, own: dict[int, Any], lasting: set[int]
) -> None:
    ops = list(enumerate(trace.ops[step.start : step.stop], step.start))
    last_use = {value.buffer: position for position, op in ops for value in (*op.inputs, *op.outputs)}
    with torch.no_grad(), torch._C._DisableAutocast():
        for position, op in ops:
            func, spec = transcript.calls[position]
            views = (view_of(own[v.buffer], getattr(torch, v.dtype), v.offset, v.shape, v.strides) for v in op.inputs)
            results = tensors_in(capturer.run(func, *rebuild(spec, views)))
            for value, tensor in zip(op.outputs, results, strict=True):
                own.setdefault(value.buffer, tensor.untyped_storage())
            for number in [number for number in own if last_use[number] == position and number not in lasting]:
                del own[number]


def _copier(pairs: Pairs) -> Callable[[], object]:
    targets, sources = ([whole(pair[side]) for pair in pairs] for side in (0, 1))
    return (lambda: torch._foreach_copy_(targets, sources)) if pairs else (lambda: None)


def _between(load: Callable[[], object], launch: Callable[[], object], store: Callable[[], object]) -> Any:
    def step(_: object) -> None:
        load()
        launch()
        store()

    return step
