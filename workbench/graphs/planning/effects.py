"""What each operator does to the device's memory."""

import itertools

from workbench.records.plan import Effects, Trace

_TEMPORARY = ("operator", "unseen")


def effects_of(trace: Trace) -> list[Effects]:
    allocated, freed = [0] * (len(trace.ops) + 1), [0] * (len(trace.ops) + 1)
    for buffer in trace.buffers:
        if buffer.on_device and buffer.origin in _TEMPORARY:
            allocated[buffer.born] += buffer.nbytes
            if buffer.freed is not None:
                freed[buffer.freed] += buffer.nbytes
    live = itertools.accumulate(new - gone for new, gone in zip(allocated, freed, strict=True))
    effects = []
    for op, new_bytes, live_bytes in zip(trace.ops, allocated, live, strict=False):
        viewed = {value.buffer for value in op.inputs} - {value.buffer for value in op.writes}
        written_bytes = sum(value.nbytes for value in op.writes) if "inplace_view" not in op.traits else 0
        aliased_bytes = sum(value.nbytes for value in op.outputs if value.buffer in viewed)
        effects.append(Effects(new_bytes, written_bytes, aliased_bytes, live_bytes))
    return effects


def total(effects: list[Effects]) -> Effects:
    return Effects(
        sum(each.allocated_bytes for each in effects),
        sum(each.written_bytes for each in effects),
        sum(each.aliased_bytes for each in effects),
        max((each.live_bytes for each in effects), default=0),
    )
