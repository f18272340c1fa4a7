"""Finds regions that repeat, as the blocks of a model do, and says which of them can run one graph."""

from collections import defaultdict
from collections.abc import Hashable

from workbench.graphs.policy import Policy
from workbench.records.plan import Step, Trace

_WEIGHTS = ("state", "hidden")


def buffers_of(trace: Trace, step: Step) -> list[int]:
    """In order of first use, so that the lists of two regions with the same operators correspond."""
    ops = trace.ops[step.start : step.stop]
    return list(dict.fromkeys(value.buffer for op in ops for value in (*op.inputs, *op.outputs)))


def made_in(trace: Trace, step: Step, number: int) -> bool:
    buffer = trace.buffers[number]
    return buffer.origin == "operator" and step.start <= buffer.born < step.stop


def mark_repeats(trace: Trace, steps: list[Step], policy: Policy) -> None:
    alike: dict[Hashable, list[int]] = defaultdict(list)
    regions = [index for index, step in enumerate(steps) if step.graphed]
    for index in regions if len(regions) > 1 else ():
        alike[_signature(trace, steps[index])].append(index)
    for members in (members for members in alike.values() if len(members) > 1):
        for index in members:
            steps[index].template = members[0]
        _share(trace, steps, members, policy)


def _signature(trace: Trace, step: Step) -> Hashable:
    local = {number: position for position, number in enumerate(buffers_of(trace, step))}
    sizes = tuple((trace.buffers[number].nbytes, made_in(trace, step, number)) for number in local)
    return sizes, tuple(
        (
            op.name,
            repr(op.arguments),
            tuple((local[v.buffer], v.shape, v.strides, v.offset, v.dtype) for v in (*op.inputs, *op.outputs)),
        )
        for op in trace.ops[step.start : step.stop]
    )


def _share(trace: Trace, steps: list[Step], members: list[int], policy: Policy) -> None:
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index in members:
        steps[index].sharing = _obstacle(trace, steps[index], policy)
        if not steps[index].sharing:
            groups[None if policy.copy_weights else _weights(trace, steps[index])].append(index)
    for group in groups.values():
        same = len({_weights(trace, steps[index]) for index in group}) == 1
        for index in group:
            if len(group) == 1:
                steps[index].sharing = "its weights are its own; Policy(copy_weights=True) would copy them in"
            else:
                steps[index].shares = group[0]
                steps[index].sharing = "the weights are the same" if same else "the weights are copied in"


def _weights(trace: Trace, step: Step) -> tuple[int | None, ...]:
    return tuple(number if trace.buffers[number].origin in _WEIGHTS else None for number in buffers_of(trace, step))


def _obstacle(trace: Trace, step: Step, policy: Policy) -> str:
    """A shared graph is captured again from the operators, so they must be all that there is."""
    ops, buffers = trace.ops[step.start : step.stop], [trace.buffers[n] for n in buffers_of(trace, step)]
    if not policy.share_graphs:
        return "the policy does not share graphs"
    if not any(op.writes or any(made_in(trace, step, value.buffer) for value in op.outputs) for op in ops):
        return "it only makes views"
    if any(op.kind != "operator" for op in ops) or any(buffer.origin == "unseen" for buffer in buffers):
        return "it launches kernels past the dispatcher"
    if any(not buffer.on_device for buffer in buffers) or any({"opaque", "constant"} & {*op.traits} for op in ops):
        return "it uses values that live on the host"
    if any("autocast" in op.traits for op in ops):
        return "it has an operator that casts for itself"
    return ""
