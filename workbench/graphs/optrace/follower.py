"""Records an eager call that probably repeats the one before. Describing an operator costs several times more than
running it, so one that is given just what it was given then keeps the description that it has."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import torch
from torch._guards import CompileContext

from workbench.graphs.optrace.describe import schema_of, whereabouts
from workbench.graphs.optrace.recorder import Recorder
from workbench.graphs.planning.constants import READ, Number
from workbench.graphs.state.structure import tensors_in
from workbench.graphs.state.tensors import USUAL_TENSORS, is_plain
from workbench.records.plan import Op

Described = dict[int, tuple[Any, Op]]  # by position in the trace: what the operator was given, and its description
_NUMBERS = {bool, int, float, complex}
_TOLD_BY_TEXT = {bool, int, float, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format}


class Follower(Recorder):
    """`earlier` is the `described` of the call before.

    The trace is the one that a `Recorder` would make, but for one thing: unless it `locates`, which reads the stack,
    an operator that repeats on the same tensors keeps its line and module.
    """

    def __init__(self, earlier: Described, *context: Any, locates: bool) -> None:
        super().__init__(*context)
        self._earlier, self._locates = earlier, locates
        self.described: Described = {}
        self.numbers: dict[int, Number] = {}  # that were read from tensors, by the position of the read

    def _operator(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._busy or self._inside or CompileContext.try_get() is not None:
            return super()._operator(func, args, kwargs)
        result = self._follow(func, args, kwargs)
        if type(result) in _NUMBERS:
            self.autocast_notes.read(result)
            if schema_of(func).name == READ:
                self.numbers[len(self.trace.ops) - 1] = result
        return result

    def _follow(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        tensors: list[torch.Tensor] = []
        ops, at, backward = self.trace.ops, len(self.trace.ops), torch._C._current_graph_task_id() != self._task
        marks = self._marks(args, tensors), kwargs and (*kwargs, self._marks(kwargs.values(), tensors))
        given = func, backward, marks
        then, op = self._earlier.get(at, (None, None))
        if op and then == given and not op.refused and list(map(self.buffers.value, tensors)) == op.inputs:
            result = self._again(op, func, args, kwargs)
        else:
            result = super()._operator(func, args, kwargs)
            if len(ops) != at + 1 or not self._follows_from_arguments(ops[at], func):
                return result
        self.described[at] = given, ops[at]
        return result

    def _again(self, op: Op, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._locates and (found := whereabouts(self._modules)) != (op.module, op.place):
            op = dataclasses.replace(op, module=found[0], place=found[1])
        self._busy = True
        try:
            result = func(*args, **kwargs)
            outputs = [self.buffers.value(tensor, "operator") for tensor in tensors_in(result) if is_plain(tensor)]
            self.trace.ops.append(op if outputs == op.outputs else dataclasses.replace(op, outputs=outputs))
            if op.writes:
                self._follow_writes(op)
        finally:
            self._busy = False
        return result

    def _follows_from_arguments(self, op: Op, func: Any) -> bool:
        """Not so for an operator that ran as its parts, or where a host tensor's contents and origin count."""
        on_device = all(self.trace.buffers[value.buffer].on_device for value in op.inputs)
        return on_device and op.name == schema_of(func).name and op.family != "aten.lift_fresh"

    def _marks(self, values: Iterable[Any], tensors: list[torch.Tensor]) -> list[Any]:
        """Takes the tensors out. Numbers go by text, since 1 == 1.0 and 0.0 == -0.0. Unusual things equal nothing."""
        marks: list[Any] = []
        for value in values:
            kind = type(value)
            if kind in USUAL_TENSORS and is_plain(value):
                tensors.append(value)
                marks.append((value.is_cpu, self.reach.names.get(id(value.untyped_storage()))))
            elif kind is list or kind is tuple:
                marks.append(self._marks(value, tensors))
            else:
                marks.append(repr(value) if kind in _TOLD_BY_TEXT else object())
        return marks
