"""Host reads that always give one number, since no input, state or random draw leads to it. Pure.

transformers makes one in each call, to ask whether the positions from its own `arange` are in order. A capture cannot
read from the GPU, so it is given the number that an eager call read from the same expression.
"""

import dataclasses
from collections.abc import Hashable, Mapping

from workbench.records.plan import Op, Trace, Value

READ = "aten._local_scalar_dense.default"
Number = bool | int | float | complex


class Constants:
    """What the eager calls have read, by expression."""

    def __init__(self) -> None:
        self._expressions: dict[Hashable, int] = {}
        self._numbers: dict[Hashable, Number | None] = {}  # None once two reads have disagreed

    def learn(self, trace: Trace, numbers: Mapping[int, Number]) -> None:
        """`numbers` are by the position of their read, in order. Each read of a constant gets that trait."""
        derivation = self.derivation(trace)
        for at, number in numbers.items():
            if (expression := derivation.expression(op := trace.ops[at], at)) is None:
                continue
            if repr(self._numbers.setdefault(expression, number)) == repr(number):  # by text, since nan != nan
                trace.ops[at] = dataclasses.replace(op, traits=(*op.traits, "constant"))
            else:
                self._numbers[expression] = None

    def derivation(self, trace: Trace) -> "Derivation":
        return Derivation(trace, self._expressions, self._numbers)


class Derivation:
    """Follows a trace as it grows, and numbers the expression that each constant buffer holds."""

    def __init__(
        self, trace: Trace, expressions: dict[Hashable, int], numbers: Mapping[Hashable, Number | None]
    ) -> None:
        self._trace, self._expressions, self._numbers = trace, expressions, numbers
        self._held: dict[int, int] = {}  # by buffer
        self._followed = 0

    def number(self, read: Op) -> Number | None:
        """What this read, which comes next, gives, if that is known."""
        return self._numbers.get(self.expression(read, len(self._trace.ops)))

    def expression(self, read: Op, at: int) -> Hashable | None:
        for op in self._trace.ops[self._followed : at]:
            self._follow(op)
        self._followed = at
        return self._operands(read)

    def _follow(self, op: Op) -> None:
        # Two buffers may share memory, as after DLPack, and an extension may write what it does not declare.
        if op.writes or not is_atens(op):
            self._held.clear()
        elif _is_repeatable(op) and (operands := self._operands(op)) is not None:
            for place, value in enumerate(op.outputs):
                if self._is_new(value, op):
                    expression = op.name, repr(op.arguments), operands, place, _layout(value)
                    self._held[value.buffer] = self._expressions.setdefault(expression, len(self._expressions))

    def _operands(self, op: Op) -> Hashable | None:
        if "not-strided" in op.traits or any(value.buffer not in self._held for value in op.inputs):
            return None
        return tuple((self._held[value.buffer], _layout(value)) for value in op.inputs)

    def _is_new(self, value: Value, op: Op) -> bool:
        """And on the GPU: Python can write to the host's memory with no operator."""
        buffer = self._trace.buffers[value.buffer]
        is_view = any(each.buffer == value.buffer for each in op.inputs)
        return buffer.origin == "operator" and buffer.on_device and not is_view


def is_atens(op: Op) -> bool:
    return op.kind == "operator" and op.name.startswith("aten.")


def _is_repeatable(op: Op) -> bool:
    return not ("nondeterministic_seeded" in op.traits or "empty" in op.name or op.family == "aten.from_file")


def _layout(value: Value) -> Hashable:
    return value.shape, value.strides, value.offset, value.dtype
