"""The eager calls before a capture: each is recorded, and compared with the one before."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch

from workbench.graphs.build.assembly import flatten_result
from workbench.graphs.build.gradients import NO_GRADIENTS, needs_gradient
from workbench.graphs.cuda.backend import Backend, random_offset
from workbench.graphs.errors import Refusal
from workbench.graphs.optrace.buffers import Buffers
from workbench.graphs.optrace.changes import first_change
from workbench.graphs.optrace.follower import Described, Follower
from workbench.graphs.optrace.recorder import Recorder
from workbench.graphs.planning.planner import decide, plan
from workbench.graphs.policy import Policy
from workbench.graphs.replay.call import Call
from workbench.graphs.state.reach import Reach
from workbench.graphs.state.snapshot import TensorSnapshot
from workbench.graphs.state.structure import TreeSpec, flatten, leaves, rebuild
from workbench.graphs.state.tensors import as_bits, is_plain, version_of, whole
from workbench.records.plan import Plan, Trace, Value

_COPIES = ("aten.clone", "aten._to_copy")
_JUDGED_CALLS = 3  # by then a tensor left by the call before has shown; later calls need only be the same


class WarmUp:
    """`cause` is set once it is clear that no graph can stand for these calls."""

    def __init__(
        self,
        target: Callable[..., Any],
        policy: Policy,
        backend: Backend,
        mutated: set[str],
        counted: Iterable[str] = (),
    ) -> None:
        self._target, self._policy, self._backend = target, policy, backend
        self.compiled = hasattr(target, "_torchdynamo_orig_callable") or hasattr(target, "_orig_mod")
        self.mutated = mutated  # the names of arguments that may be written
        self.counted = set(counted)  # those whose version counter says so
        self.calls, self.cause = 0, ""
        self.draws = False  # whether a call has moved the GPU's default generator
        self.device: torch.device | None = None
        self.trace: Trace | None = None
        self.buffers: Buffers | None = None
        self._walked: Reach | None = None  # by an earlier recorded call, which rebound nothing
        self._described: Described = {}
        self._generators: list[torch.Generator] = []
        self._last: dict[Any, tuple[Trace, TreeSpec]] = {}  # by the arguments' strides, which may choose the operators

    @property
    def plan(self) -> Plan | None:
        return self.describe_inputs(plan(self.trace, self._policy)) if self.trace else None

    def mark_refused(self, refused: dict[str, str]) -> None:
        """Operators at which a capture failed."""
        for op in self.trace.ops if self.trace else ():
            op.refused = refused.get(op.name, "")

    def release(self) -> None:
        self.buffers, self._walked, self._described, self._last, self._generators = None, None, {}, {}, []

    def reach(self, call: Call) -> Reach:
        return Reach([("self", self._target), *call.objects(), *call.learnable()])

    def call(self, call: Call) -> Any:
        """Makes the call, once. The first is not recorded: it may compile, tune and initialise."""
        copied = [
            (name, t) for name, t, static in zip(call.names, call.tensors, call.static, strict=True) if not static
        ]
        before = [
            (name, t, version_of(t), as_bits(t).clone())
            for name, t in copied
            if name not in self.counted & self.mutated
        ]
        reach, recorder = self._walked if self._walked and self._walked.unchanged() else self.reach(call), None
        if self.device is None:
            result = self._target(*call.args, **call.kwargs)
            self.device = self._backend.choose([*call.tensors, *reach.tensors.values()])
        else:
            arguments = dict(zip(call.names, zip(call.tensors, call.static, strict=True), strict=True))
            context = self.device, reach, arguments, self.buffers
            recorder = Follower(self._described, *context, locates=self.calls <= _JUDGED_CALLS)
            offset = random_offset(self.device)
            result, self._described = recorder.run(self._target, call.args, call.kwargs), recorder.described
            self.draws |= random_offset(self.device) != offset
        self.calls += 1
        for name, tensor, version, bits in before:
            counted = version_of(tensor) != version
            self.counted |= {name} if counted else set()
            # Views of one tensor share its version, so that alone convicts only a tensor that is no view.
            if (counted and not tensor._is_view()) or not torch.equal(as_bits(tensor), bits):
                self.mutated.add(name)
        try:
            return self._examine(call, result, reach, recorder)
        except Refusal as refusal:
            self.cause = self.cause or str(refusal)
            return result

    def _examine(self, call: Call, result: Any, reach: Reach, recorder: Recorder | None) -> Any:
        if self.device is None:
            raise Refusal("nothing that it uses is on a GPU")
        tensors: list[torch.Tensor] = []
        spec = flatten_result(result, tensors, reach)
        if recorder:
            self._compare(call, recorder, spec)
        self._check_arguments(call)
        attached = {id(t): t for t in tensors if t.grad_fn is not None and id(t) not in reach.objects}
        if any(map(needs_gradient, attached.values())):
            raise Refusal(NO_GRADIENTS.format("its result"))
        # A spent autograd graph that the caller kept would tie the next backward to this call's stream.
        detached = {key: tensor.detach() for key, tensor in attached.items()}
        return rebuild(spec, (detached.get(id(tensor), tensor) for tensor in tensors)) if attached else result

    def _check_arguments(self, call: Call) -> None:
        for name, tensor, static in zip(call.names, call.tensors, call.static, strict=True):
            if tensor.requires_grad and torch.is_grad_enabled() and not (static and tensor.is_leaf):
                raise Refusal(NO_GRADIENTS.format(f"its argument {name}"))
        now: list[torch.Tensor] = []
        if call.spec and (
            flatten((call.args, call.kwargs), now) != call.spec or list(map(id, now)) != list(map(id, call.tensors))
        ):
            raise Refusal("it changes a list, dict or object that it is given (rebound state), which replay would not")

    def _compare(self, call: Call, recorder: Recorder, spec: TreeSpec) -> None:
        self.trace, self.buffers, self._generators = recorder.trace, recorder.buffers, recorder.generators
        self.note_writes(recorder, call)
        if recorder.refusal:
            raise Refusal(recorder.refusal)
        self._check_rebinding(call, recorder)
        earlier = self._last.get(call.strides())
        self._last[call.strides()] = self.trace, spec
        if earlier and self.calls > _JUDGED_CALLS and earlier[1] == spec and not first_change(earlier[0], self.trace):
            return
        decisions, dynamic = decide(self.trace, self._policy)
        if earlier and (change := first_change(earlier[0], self.trace, dynamic) or _result_change(earlier[1], spec)):
            # A host read is the likelier root, and has the plainer fix.
            raise Refusal(next((f"{d.refusal}; and {change}" for d in decisions if d.refusal), change))
        # A model may skip its host reads while it is captured, so only the capture can judge those.
        if refusal := next((each.refusal for each in decisions if each.refusal and each.certain), ""):
            raise Refusal(refusal)

    def _check_rebinding(self, call: Call, recorder: Recorder) -> None:
        self._walked = recorder.reach if recorder.reach.unchanged() else None
        if self._walked:
            return
        before, after = recorder.reach.storages, self.reach(call).storages
        for op in recorder.trace.ops:
            for name in (recorder.trace.buffers[value.buffer].name for value in op.inputs):
                if name in before and after.get(name) is not before[name] and not name.endswith(".grad"):
                    raise Refusal(
                        f"{op} reads {name}, which the call then replaces by assignment (rebound state), so replay "
                        "would read the old tensor. Update it in place, with copy_"
                    )

    def note_writes(self, recorder: Recorder, call: Call) -> None:
        """An argument that no operator touches may be written by a kernel that we cannot see. Compiled code counts
        its writes in the version. An eager function may write in a later call what it only read in this one."""
        used = {value.buffer for op in recorder.trace.ops for value in op.inputs}
        writes = [value for op in recorder.trace.ops for value in op.writes + op.inputs * (op.kind == "function")]
        writes += _written_through_copies(recorder.trace, {value.buffer for value in writes})
        for name, own, static in zip(call.names, recorder.arguments, call.static, strict=True):
            written = any(_overlap(own, value) for value in writes)
            if not static and (written or (own.buffer not in used and not self.compiled)):
                self.mutated.add(name)

    def describe_inputs(self, made: Plan) -> Plan:
        """Adds the writes that the trace does not show."""
        for index, each in enumerate(made.inputs):
            if each.kind == "copied" and each.name in self.mutated:
                reason = "no operator shows what is done to it, so it is copied in, and back out"
                made.inputs[index] = replace(each, kind="mutated", reason=reason)
        return made

    def snapshot(self, reach: Reach, call: Call) -> TensorSnapshot:
        assert self.device and self.trace and self.buffers
        values = {value.buffer: value for op in self.trace.ops for value in op.writes}
        kept = [number for number in values if self.trace.buffers[number].origin in ("state", "hidden", "unseen")]
        storages = [(self.buffers.storage(number), getattr(torch, values[number].dtype)) for number in kept]
        written = [whole(storage, dtype) for storage, dtype in storages if storage is not None]
        written += [tensor for name, tensor in zip(call.names, call.tensors, strict=True) if name in self.mutated]
        others = [*reach.tensors.values(), *filter(is_plain, self.buffers.hidden.values()), *call.tensors]
        return TensorSnapshot(self.device, written, others, [*self._generators, *reach.of_type(torch.Generator)])


def _written_through_copies(trace: Trace, written: set[int]) -> list[Value]:
    """`contiguous` and `reshape` copy only a tensor whose strides need it. With others, the write would reach it."""
    copies = (op for op in trace.ops if op.family in _COPIES and op.arguments.get("memory_format") and op.outputs)
    return [value for op in copies if op.outputs[0].buffer in written for value in op.inputs]


def _overlap(a: Value, b: Value) -> bool:
    return a.buffer == b.buffer and (a.dtype != b.dtype or (a.offset <= _last(b) and b.offset <= _last(a)))


def _last(value: Value) -> int:
    return value.offset + sum((size - 1) * stride for size, stride in zip(value.shape, value.strides, strict=True))


def _result_change(before: TreeSpec, after: TreeSpec) -> str:
    if before == after:
        return ""
    pairs = zip(leaves(before, "result"), leaves(after, "result"), strict=False)
    name, then, now = next(((new[0], old[1], new[1]) for old, new in pairs if old != new), ("result", "one", "another"))
    return f"what it returns changes on the host from call to call: {name} was {then}, then {now}"
