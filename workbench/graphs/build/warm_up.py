"""The eager calls before a capture: each is recorded, and compared with the one before."""

import linecache
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from workbench.graphs.build import boundary
from workbench.graphs.build.casting import Cleared, as_casts, find_casts
from workbench.graphs.build.gradients import NO_GRADIENTS, next_node, unpairable
from workbench.graphs.cuda.autocast import block_is_open
from workbench.graphs.cuda.backend import Backend, random_offset
from workbench.graphs.cuda.internals import compiled_code_may_assert
from workbench.graphs.errors import Refusal
from workbench.graphs.optrace.autocast_notes import AutocastNotes
from workbench.graphs.optrace.buffers import Buffers
from workbench.graphs.optrace.changes import first_change
from workbench.graphs.optrace.follower import Described, Follower
from workbench.graphs.optrace.outcomes import OutcomeLog
from workbench.graphs.optrace.recorder import Recorder
from workbench.graphs.planning.constants import Constants
from workbench.graphs.planning.planner import decide, plan
from workbench.graphs.policy import Policy
from workbench.graphs.replay.call import Call
from workbench.graphs.replay.casts import Casts
from workbench.graphs.state.changes import Change
from workbench.graphs.state.dependencies import Dependencies
from workbench.graphs.state.reach import Reach, Slot
from workbench.graphs.state.structure import TreeSpec, leaves
from workbench.graphs.state.tensors import as_bits, is_plain, version_of, whole
from workbench.graphs.state.tracer import ReadTracer
from workbench.records.plan import Plan, Trace, Value

_JUDGED_CALLS = 3  # by then a tensor left by the call before has shown; later calls need only be the same
_UNSETTLED_CALLS = 3  # in a row. One or two may be filling a cache
_UNTYPICAL_CALLS = 8  # in a row
_HOST_LENGTHS = (
    "ctc_loss ({}) reads a tensor's values on the host, for its lengths, and replay would keep those of the capture. "
    "Compute the loss outside the call"
)


def roots_of(target: Callable[..., Any], call: Call) -> list[tuple[str, Any]]:
    return [("self", target), *call.objects(), *call.learnable()]


def unrepeatable(tracer: ReadTracer, changes: list[Change]) -> str:
    """What the call's Python did that a replay would have to do, and cannot."""
    fix = "Do that outside the call, or in an @eager function"
    if change := next((change for change in changes if change.was_read), None):
        return f"its Python changes what it also reads: {change}. {fix}, or keep the value in a tensor on the GPU"
    for effect, site in tracer.effects.items():
        return f"its Python {effect}{f' ({site})' * bool(site.file)}, and replay runs no Python. {fix}"
    return ""


class WarmUp:
    """`dependencies` is set once a call has left the host state as it found it. `cause` is set once it is clear that no
    graph can stand for these calls."""

    def __init__(self, target: Callable[..., Any], policy: Policy, backend: Backend) -> None:
        self._target, self._policy, self._backend = target, policy, backend
        self.mutated: set[str] = set()  # the names of arguments that may be written
        self.counted: set[str] = set()  # those whose version counter says so
        self.calls, self.cause = 0, ""
        self.draws = False  # whether a call has moved the GPU's default generator
        self.differentiable = False  # whether what it returns or leaves behind needs gradients
        self.spends = False  # whether it returns a tensor that its own backward has been through
        self.needs_identity = False  # whether it changes a holder that it is given, or can tell it from its like
        self.device: torch.device | None = None
        self.trace: Trace | None = None
        self.buffers: Buffers | None = None
        self.generators: list[torch.Generator] = []
        self.dependencies: Dependencies | None = None
        self.published: list[Slot] = []  # that the call sets and does not read
        self.stores: set[tuple[int, Any]] = set()  # those too that it sets to what they hold
        self.versioned: list[torch.Tensor] = []  # state whose version counter it raises
        self.casts: Casts | None = None  # that it takes from an autocast block round it
        self.autocast_notes = AutocastNotes(may_unrecord=True)
        self.constants = Constants()
        self.is_typical = False  # whether the latest call's trace was kept
        self.compiled = self.calls_native = self.may_assert = False
        self._walked: Reach | None = None  # by an earlier recorded call, which rebound nothing
        self._described: Described = {}
        self._last: tuple[Trace, TreeSpec] | None = None
        self._compared = self._unsettled = self._untypical = 0
        self._suspicion = self._unpairable = self._unrecorded = ""

    @property
    def plan(self) -> Plan | None:
        return self.describe_inputs(plan(self.trace, self._policy)) if self.trace else None

    @property
    def has_unseen_kernels(self) -> bool:
        return self.compiled or self.calls_native

    @property
    def has_backward(self) -> bool:
        return self.trace is not None and any("backward" in op.traits for op in self.trace.ops)

    @property
    def may_draw_on_host(self) -> bool:
        if self.trace is None or self.calls_native:
            return True
        buffers, on_host = self.trace.buffers, self.trace.device == "cpu"
        draws = (op for op in self.trace.ops if "nondeterministic_seeded" in op.traits)
        return any(op.kind == "function" for op in self.trace.ops) or any(
            on_host or not buffers[value.buffer].on_device for op in draws for value in op.outputs[:1]
        )

    @property
    def counts_its_writes(self) -> bool:
        """Compiled code raises the version of each tensor that it writes, but an inference tensor has none."""
        tensors = self.dependencies.tensors.values() if self.dependencies else ()
        return self.compiled and not self.calls_native and not any(each.tensor.is_inference() for each in tensors)

    def mark_refused(self, refused: dict[str, str]) -> None:
        """Operators at which a capture failed."""
        for op in self.trace.ops if self.trace else ():
            op.refused = refused.get(op.name, "")

    def release(self) -> None:
        self._walked, self._described, self._last = None, {}, None

    def reach(self, call: Call) -> Reach:
        if self._walked is None or not self._walked.unchanged():
            self._walked = Reach(roots_of(self._target, call))
        return self._walked

    def skip(self, calls: int, call: Call) -> None:
        """So many calls were made before this one, and only counted."""
        self.calls = max(self.calls, calls)
        if calls and self.device is None:
            self.device = self._backend.choose([*call.tensors, *self.reach(call).tensors.values()])

    def call(self, call: Call, log: OutcomeLog | None = None) -> Any:
        """Makes the call, once. The first is not recorded: it may compile, tune and initialise."""
        copied = [
            (name, t) for name, t, static in zip(call.names, call.tensors, call.static, strict=True) if not static
        ]
        unknown = [(name, t) for name, t in copied if name not in self.counted & self.mutated]
        before = [(name, t, version_of(t), as_bits(t).clone()) for name, t in unknown]
        reach, recorder, problem, layouts = self.reach(call), None, "", boundary.layouts(call)
        first_node, grad_mode = next_node(), torch.is_grad_enabled()
        if self.device is None:
            result = self._target(*call.args, **call.kwargs)
            self.device, self._walked = self._backend.choose([*call.tensors, *reach.tensors.values()]), None
            self.cause = "" if self.device else "nothing that it uses is on a GPU"
        else:
            result, recorder, problem = self._record(call, reach, log)
            if self._unsettled and not problem:  # the calls so far were in other states
                self._last, self._compared = None, 0
        self.calls += 1
        for name, tensor, version, bits in before:
            counted = version_of(tensor) != version
            self.counted |= {name} if counted else set()
            # Views of one tensor share its version, so that alone convicts only a tensor that is no view.
            if (counted and not tensor._is_view()) or not torch.equal(as_bits(tensor), bits):
                self.mutated.add(name)
        cause, changed = "", boundary.arguments_changed(call)
        if call.parts:
            self.needs_identity = changed or boundary.layouts(call) != layouts or self._wants_the_object(call, recorder)
        try:
            given, returned = result, boundary.returned(result, call, reach, recorder, first_node)
            result, spec, self.differentiable, cause = returned
            self.spends |= result is not given
            for slot in self.published:
                if (left := boundary.returned(value := slot.now(), call, reach, None, first_node)).value is not value:
                    slot.put(left.value)
                self.differentiable |= left.needs_gradient
            if recorder:
                if self._found_its_casts(call, recorder):
                    self._compare(call, recorder, spec, changed)
                boundary.check_layouts(call, layouts)
                boundary.check_returned(call, result)
                if torch.is_grad_enabled() != grad_mode:
                    raise Refusal("it leaves gradients switched on or off, which replay would not. Use a `with` block")
        except Refusal as refusal:
            cause = cause or str(refusal)
        if recorder:
            self._conclude(cause, problem)
        return result

    def _record(self, call: Call, reach: Reach, log: OutcomeLog | None) -> tuple[Any, Recorder, str]:
        """Also gives what the call's Python did that cannot be repeated, if this call was followed."""
        assert self.device
        arguments = dict(zip(call.names, zip(call.tensors, call.static, strict=True), strict=True))
        self.casts = self.casts if self.dependencies else None  # in another host state it may use other weights
        casts = self.casts.named(self.casts.take(call.tensors)) if self.casts else {}
        context = self.device, reach, arguments, self.buffers, casts
        recorder = Follower(self._described, *context, locates=self._compared < _JUDGED_CALLS)
        tracer = None if self.dependencies else ReadTracer(roots_of(self._target, call))
        self.autocast_notes.needed |= tracer is not None
        recorder.tracer, recorder.log, recorder.autocast_notes = tracer, log, self.autocast_notes
        offset = random_offset(self.device)
        versions = [(tensor, version_of(tensor)) for tensor in reach.tensors.values()] if tracer else []
        result, self._described = recorder.run(self._target, call.args, call.kwargs), recorder.described
        self.draws |= random_offset(self.device) != offset
        recorder.tracer = None
        self._unrecorded = self.autocast_notes.unrecorded or self._unrecorded
        problem = self._take_reads(tracer, versions) if tracer else ""
        if not self.has_unseen_kernels:
            self.constants.learn(recorder.trace, recorder.numbers)
        return result, recorder, problem

    def _take_reads(self, tracer: ReadTracer, versions: list[tuple[torch.Tensor, int]]) -> str:
        """`versions` are from before the call. Gives what it did that cannot be repeated."""
        self.dependencies, changes = tracer.dependencies, tracer.dependencies.changes()
        self.dependencies.in_autocast = block_is_open()
        self.versioned = [t for t, then in versions if id(t) in self.dependencies.tensors and version_of(t) != then]
        self._unrecorded = _HOST_LENGTHS.format(tracer.unrecorded) if tracer.unrecorded else self._unrecorded
        self.compiled, self.calls_native = tracer.compiled, tracer.calls_native
        self.may_assert = compiled_code_may_assert(["".join(linecache.getlines(f)) for f in tracer.compiled_files])
        self.stores, self._unpairable = self.dependencies.stores(), unpairable(tracer)
        self.published = [Slot(each.slot.owner, each.slot.key, each.slot.is_item, each.slot.name) for each in changes]
        self.dependencies.forget(self.published)
        self._walked = None if changes else self._walked  # which would see no new key
        return unrepeatable(tracer, changes)

    def _found_its_casts(self, call: Call, recorder: Recorder) -> bool:
        """Whether autocast's were all made before the call, as for a replay. If not, those of the next will be."""
        assert self.dependencies
        found = find_casts(recorder, self.dependencies, call.names, call.tensors)
        self.is_typical = {id(each.cast) for each in found} == set(map(id, recorder.casts.values()))
        self._untypical = 0 if self.is_typical else self._untypical + 1
        if self._untypical == _UNTYPICAL_CALLS:
            raise Cleared
        if not self.is_typical:
            self._last, self.casts = None, as_casts(found, recorder, self.versioned) if found else self.casts
        return self.is_typical

    def _wants_the_object(self, call: Call, recorder: Recorder | None) -> bool:
        if self.dependencies and any(map(self.dependencies.could_tell_apart, call.holders())):
            return True
        return recorder is not None and boundary.wants_the_object(recorder, sees_all=not self.has_unseen_kernels)

    def _conclude(self, cause: str, problem: str) -> None:
        """What differs after a call that changed its own state may only show that a cache was being filled."""
        if self._unrecorded:
            self.cause, self.trace, self.buffers = self._unrecorded, None, None
            return
        if not problem:
            if cause and self._unsettled:
                cause, self.trace, self.buffers, self._last = "", None, None, None
            self.cause, self._unsettled, self._suspicion = cause, 0, ""
            return
        self._unsettled, self._suspicion = self._unsettled + 1, self._suspicion or cause
        if self._unsettled < _UNSETTLED_CALLS:
            self.dependencies = None
        else:
            self.cause = f"{self._suspicion}. Also, {problem}" if self._suspicion else problem

    def _compare(self, call: Call, recorder: Recorder, spec: TreeSpec, changed_arguments: bool) -> None:
        other_generators = _identities(self.generators) != _identities(recorder.generators)
        self.trace, self.buffers, self.generators = recorder.trace, recorder.buffers, recorder.generators
        earlier, self._last = self._last, (self.trace, spec)
        self._compared += 1
        self.note_writes(recorder, call)
        if recorder.refusal:
            raise Refusal(recorder.refusal)
        if earlier and other_generators:
            raise Refusal("it draws from another generator at each call. Make it once, and seed it outside the call")
        self._check_rebinding(call, recorder)
        self._check_gradients(call)
        if changed_arguments:
            raise Refusal("it changes a list, dict or object that it is given (rebound state), which replay would not")
        if (
            earlier
            and self._compared >= _JUDGED_CALLS
            and earlier[1] == spec
            and not first_change(earlier[0], self.trace)
        ):
            return
        decisions, dynamic = decide(self.trace, self._policy)
        self.autocast_notes.always |= bool(dynamic) or self._has_host_tensors(call)
        if earlier and (change := first_change(earlier[0], self.trace, dynamic) or _result_change(earlier[1], spec)):
            # A host read is the likelier root, and has the plainer fix.
            raise Refusal(next((f"{d.refusal}; and {change}" for d in decisions if d.refusal), change))
        # A model may skip its host reads while it is captured, so only the capture can judge those.
        if refusal := next((each.refusal for each in decisions if each.refusal and each.certain), ""):
            raise Refusal(refusal)

    def _has_host_tensors(self, call: Call) -> bool:
        """Python can read those with no operator."""
        assert self.trace and self.dependencies
        given = [*call.tensors, *(each.tensor for each in self.dependencies.tensors.values())]
        return any(each.device != self.device for each in given) or any("to-host" in op.traits for op in self.trace.ops)

    def _check_gradients(self, call: Call) -> None:
        if self.differentiable and (self.has_backward or self._unpairable):
            raise Refusal(NO_GRADIENTS.format("what it gives") if self.has_backward else self._unpairable)
        written = [(name, t) for name, t in zip(call.names, call.tensors, strict=True) if name in self.counted]
        state = self.dependencies.tensors if self.dependencies else {}
        written += [(state[id(tensor)].name, tensor) for tensor in self.versioned if id(tensor) in state]
        boundary.check_gradients(call, written, has_backward=self.has_backward)

    def _check_rebinding(self, call: Call, recorder: Recorder) -> None:
        if (now := self.reach(call)) is recorder.reach:
            return
        before, after = recorder.reach.storages, now.storages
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
        for name, own, static in zip(call.names, recorder.arguments, call.static, strict=False):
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

    def used_storages(self) -> set[int]:
        """The ids of those that the latest call's operators met and that are still alive."""
        assert self.trace and self.buffers
        return set(map(id, map(self.buffers.storage, range(len(self.trace.buffers)))))

    def written_state(self) -> list[torch.Tensor]:
        assert self.trace and self.buffers
        values = {value.buffer: value for op in self.trace.ops for value in op.writes}
        kept = [number for number in values if self.trace.buffers[number].origin in ("state", "hidden", "unseen")]
        storages = [(self.buffers.storage(number), getattr(torch, values[number].dtype)) for number in kept]
        seen = [whole(storage, dtype) for storage, dtype in storages if storage is not None]
        return seen + list(filter(is_plain, self.versioned))


def _identities(generators: list[Any]) -> set[int]:
    """An operator may be given a new Python object for the same generator."""
    return {each._cdata for each in generators}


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
