"""An eager step may raise, or give a shape that the graphs after it cannot take. The call is then made again eagerly,
so what the replay has written by then must be put back."""

from collections.abc import Iterable

from workbench.graphs.build.trial import Trial
from workbench.graphs.errors import Refusal
from workbench.graphs.planning.purity import COLLECTIVES
from workbench.graphs.replay.program import Program, Undo
from workbench.graphs.replay.steps import EagerStep, FunctionStep
from workbench.graphs.state.dependencies import Dependencies
from workbench.graphs.state.snapshot import TensorSnapshot
from workbench.graphs.state.tensors import Storage, whole
from workbench.records.plan import Trace, Value


def make_undo(
    program: Program,
    trace: Trace,
    state: dict[int, Storage],
    unseen: Iterable[Storage],
    dependencies: Dependencies,
    trial: Trial,
) -> Undo | None:
    """`state` is by buffer. `unseen` is what kernels that are no operator's may write, at any point."""
    steps = [(at, step) for at, step in enumerate(program.steps) if isinstance(step, EagerStep)]
    collective = next((at for at, step in steps if step.op.name.startswith(COLLECTIVES)), len(program.steps))
    if late := next((step for at, step in steps if at > collective and isinstance(step, FunctionStep)), None):
        raise Refusal(
            f"the eager function {late.op} follows a collective, which one rank could not repeat if it failed"
        )
    risky = [(at, step) for at, step in steps if at < collective and _may_fail(step)]
    if not risky:
        return None
    last_at, last = risky[-1]
    before = trace.ops[: next(at for at, op in enumerate(trace.ops) if op is last.op) + 1]
    operators = [op for op in before if op.kind != "function"]
    written = _storages(state, (value for op in operators for value in op.writes)) | {id(each): each for each in unseen}
    used = written | _storages(state, (value for op in operators for value in op.inputs))
    for _, step in risky:
        if isinstance(step, FunctionStep):
            step.rewritten = [storage for storage in step.writes if id(storage) in used]
            written |= {id(storage): storage for storage in step.rewritten}
    snapshot = TensorSnapshot(trial.device, [whole(each) for each in written.values()], (), trial.generators)
    if snapshot.spilled:
        raise Refusal(f"there is no room to keep what the call writes before {last.op}, in case that fails")
    return Undo(last_at + 1, snapshot, dependencies)


def _may_fail(step: EagerStep) -> bool:
    """For some values and not for others. The model may catch that error, and go another way."""
    op = step.op
    dynamic = any(isinstance(source, Value) for source in step.sources)
    return op.kind == "function" or not op.name.startswith("aten.") or "linalg" in op.name or dynamic


def _storages(state: dict[int, Storage], values: Iterable[Value]) -> dict[int, Storage]:
    return {id(state[value.buffer]): state[value.buffer] for value in values if value.buffer in state}
