"""What differs between two eager calls. A graph would repeat one of them for ever. Pure."""

import operator
from collections.abc import Collection

from workbench.records.plan import Op, Trace, Value

_NAMED = ("input", "state")
_SOURCE = operator.attrgetter("origin", "name", "born")
_CAPTURABLE = " If this is an optimiser, give it capturable=True, and a tensor as a learning rate that changes."


def first_change(before: Trace, after: Trace, dynamic: Collection[int] = ()) -> str:
    """The cause in a sentence, or nothing. The sizes of the `dynamic` buffers of `after` are allowed to differ."""
    same_sources = list(map(_SOURCE, before.buffers)) == list(map(_SOURCE, after.buffers))
    for old, new in zip(before.ops, after.ops, strict=False):
        if old is new and same_sources:
            continue
        if old.name != new.name or len(old.inputs) != len(new.inputs):
            return f"the sequence of operators changes from call to call: {old} in one, {new} in the next"
        if change := _scalar(old, new) or _tensor(before, after, old, new, dynamic):
            return change
    if len(before.ops) != len(after.ops):
        shorter, longer = sorted((before.ops, after.ops), key=len)
        return f"the sequence of operators changes from call to call: only some calls reach {longer[len(shorter)]}"
    return ""


def _scalar(old: Op, new: Op) -> str:
    if repr(old.arguments) == repr(new.arguments):  # by text, because 1 == 1.0 and nan != nan
        return ""
    for name, value in new.arguments.items():
        if (then := repr(old.arguments.get(name))) != (now := repr(value)):
            change = f"a scalar changes from call to call: `{name}` of {new} was {then:.60}, then {now:.60}"
            return f"{change}. Keep it in a tensor on the GPU.{_CAPTURABLE * ('_foreach' in new.name)}".rstrip(".")
    return ""


def _tensor(before: Trace, after: Trace, old: Op, new: Op, dynamic: Collection[int]) -> str:
    for then, now in zip(old.inputs, new.inputs, strict=True):
        if (was := _source(before, then)) != (source := _source(after, now)):
            return f"{new} reads another tensor from call to call: {was}, then {source}"
        if now.buffer not in dynamic and (then.shape, then.dtype) != (now.shape, now.dtype):
            return f"a shape changes from call to call: {new} took {_shape(then)}, then {_shape(now)}"
        if now.buffer not in dynamic and then.offset != now.offset and _other_part(before, then, after, now):
            return f"{new} reads another part of {source} from call to call"
    return ""


def _other_part(before: Trace, then: Value, after: Trace, now: Value) -> bool:
    """An argument may lie anywhere in its storage, so a view of one is known by the operator that gave it."""
    return after.buffers[now.buffer].origin in ("state", "hidden") or _maker(before, then) != _maker(after, now)


def _maker(trace: Trace, value: Value) -> tuple[int, int] | None:
    return next(((at, op.outputs.index(value)) for at, op in enumerate(trace.ops) if value in op.outputs), None)


def _source(trace: Trace, value: Value) -> str:
    buffer = trace.buffers[value.buffer]
    if buffer.origin in _NAMED:
        return buffer.name
    return f"the result of operator {buffer.born}" if buffer.origin == "operator" else "a tensor with no name"


def _shape(value: Value) -> str:
    return f"{value.dtype}{list(value.shape)}"
