"""What a replay could do that outlasts it. One that can do nothing may be launched before it is known to fit."""

from workbench.records.plan import Op, Trace

_KNOWN = ("aten.", "prims.", "inductor.")  # others may write or draw without saying so
_ASSERT_ON_FLOATS = ("aten.binary_cross_entropy", "aten._assert_async", "aten._functional_assert_async")
_INTEGERS = ("int", "uint")
COLLECTIVES = ("c10d", "_c10d", "_dtensor")


def has_collectives(trace: Trace) -> bool:
    return any(op.name.startswith(COLLECTIVES) for op in trace.ops)


def changes_state(trace: Trace) -> bool:
    """Whether its operators write state or draw random numbers."""
    written = (trace.buffers[value.buffer].origin for op in trace.ops for value in op.writes)
    return any(origin in ("state", "hidden") for origin in written) or any(
        op.kind == "triton" or "nondeterministic_seeded" in op.traits for op in trace.ops
    )


def is_safe_to_discard(trace: Trace) -> bool:
    """Nor may a kernel assert, which loses the context: an index that suits a new table may overrun the old one."""
    return not changes_state(trace) and all(map(_is_quiet, trace.ops))


def _is_quiet(op: Op) -> bool:
    indexes = any(value.dtype.startswith(_INTEGERS) for value in op.inputs)
    return op.kind == "unseen" or (op.name.startswith(_KNOWN) and not indexes and op.family not in _ASSERT_ON_FLOATS)
