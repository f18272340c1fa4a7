"""From an operator trace and a policy to regions. Pure: it needs no torch and no GPU."""

import itertools
from collections.abc import Iterator

from workbench.graphs.planning.effects import effects_of, total
from workbench.graphs.planning.judge import Decision, Judge
from workbench.graphs.planning.repeats import mark_repeats
from workbench.graphs.planning.tags import names_of
from workbench.graphs.policy import Policy
from workbench.records.plan import Input, Op, Plan, Step, Trace

_STATE = "found in the model: read where it lies"
_HIDDEN = "the same tensor in every call: read where it lies"


def plan(trace: Trace, policy: Policy | None = None) -> Plan:
    """Regions are the longest runs of operators that can be fused. Every other operator is an eager step."""
    policy = policy or Policy()
    decisions = decide(trace, policy)[0]
    effects = effects_of(trace)
    steps = list(_steps(trace.ops, decisions))
    for step in steps:
        step.effects = total(effects[step.start : step.stop])
    mark_repeats(trace, steps, policy)
    refusal = next((decision.refusal for decision in decisions if decision.refusal), "")
    return Plan(trace, steps, [decision.reason for decision in decisions], effects, _inputs(trace), refusal)


def decide(trace: Trace, policy: Policy) -> tuple[list[Decision], set[int]]:
    """A decision for each operator, and the buffers whose size depends on the data."""
    judge, decisions = Judge(trace.buffers, policy), []
    for op in trace.ops:
        decisions.append(judge.decide(op))
        judge.follow(op, decisions[-1])
    return decisions, set(judge.dynamic)


def unmatched(policy: Policy, trace: Trace) -> list[str]:
    """A note on the operators that were marked unsafe and never ran."""
    seen = {name for op in trace.ops for name in names_of(op)}
    missing = ", ".join(name for name in policy._unsafe if name not in seen)
    parts = "One that is made of others, such as aten.linear, runs as its parts, which the plan's operators show."
    return [f"No operator is called {missing}, so marking it unsafe changed nothing. {parts}"] * bool(missing)


def _steps(ops: list[Op], decisions: list[Decision]) -> Iterator[Step]:
    for fuse, run in itertools.groupby(range(len(ops)), lambda index: decisions[index].fuse):
        indices = list(run)
        if fuse:
            stop = indices[-1] + 1
            end = ops[stop] if stop < len(ops) else "the end of the call"
            yield Step(True, indices[0], stop, f"nothing unsafe until {end}")
        else:
            yield from (Step(False, index, index + 1, decisions[index].reason) for index in indices)


def _inputs(trace: Trace) -> list[Input]:
    written = {value.buffer for op in trace.ops for value in op.writes}
    inputs = []
    for number, buffer in enumerate(trace.buffers):
        if buffer.origin == "input" and number in written:
            inputs.append(Input(buffer.name, "mutated", buffer.nbytes, "may be written: copied in, and back out"))
        elif buffer.origin == "input":
            inputs.append(Input(buffer.name, "copied", buffer.nbytes, "an argument: copied in at each call"))
        elif buffer.origin in ("state", "hidden"):
            reason = (_STATE if buffer.origin == "state" else _HIDDEN) + ", and written there" * (number in written)
            inputs.append(Input(buffer.name or f"tensor {number}", "static", buffer.nbytes, reason))
    return inputs
