"""One attempt to capture a call, in a trial that has been rewound."""

import collections
import contextlib
import re
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from workbench.graphs.backward.pair import Pair
from workbench.graphs.backward.saved import Saving
from workbench.graphs.build.assembly import Results, flatten_result, link
from workbench.graphs.build.branching import BranchRecorder
from workbench.graphs.build.capture_recorder import CaptureRecorder
from workbench.graphs.build.casting import lending
from workbench.graphs.build.context import Context
from workbench.graphs.build.gradients import NO_GRADIENTS, needs_gradient, next_node, unpairable
from workbench.graphs.build.pairing import Pairing
from workbench.graphs.build.sharing import Transcript
from workbench.graphs.build.trial import Trial
from workbench.graphs.build.warm_up import WarmUp, roots_of, unrepeatable
from workbench.graphs.cuda.concealment import Concealment
from workbench.graphs.cuda.pools import Pool
from workbench.graphs.cuda.segments import Randomness, Segment, SegmentCapturer
from workbench.graphs.errors import Refusal
from workbench.graphs.planning.branches import Schedule
from workbench.graphs.planning.constants import is_atens
from workbench.graphs.planning.planner import plan, unmatched
from workbench.graphs.replay.casts import CastInputs
from workbench.graphs.replay.guard import Guard
from workbench.graphs.replay.inputs import Inputs
from workbench.graphs.replay.program import Program
from workbench.graphs.replay.steps import EagerStep
from workbench.graphs.state.changes import Change
from workbench.graphs.state.dependencies import Dependencies, place
from workbench.graphs.state.reach import MISSING, Slot
from workbench.graphs.state.structure import opaque, rebuild
from workbench.graphs.state.tensors import Storage, is_plain
from workbench.graphs.state.tracer import ReadTracer
from workbench.records.plan import Plan, Trace

Surround = Callable[[], AbstractContextManager[None]]
_USES_BLAS = re.compile(r"mm|mv|dot|matmul|linear|linalg|rnn|lstm|gru|attention|conv|^(?!aten|triton)")


class Branches(NamedTuple):
    schedule: Schedule
    trace: Trace  # of the capture that it was made from


@dataclass
class CapturedCall:
    program: Program
    guard: Guard
    plan: Plan
    segments: list[Segment]
    notes: list[str]
    foreign: bool  # whether it holds kernels that are no operator's, as compiled code, CuPy and CuTe launch
    state: dict[int, Storage]  # the static memory that its operators use, by buffer
    branches: Branches | None
    shared: Pool | None  # the transform's pool, if it lies there
    noisy: bool = False  # whether its verification had to allow for atomics

    def pool_bytes(self) -> int:
        return sum(each.pool.nbytes() for each in self.program.capturers)

    def own_bytes(self) -> int:
        program = self.program
        pools = [each.pool for each in program.capturers if each.pool is not self.shared]
        own_bytes = sum(pool.nbytes() + pool.workspace_bytes() for pool in pools)
        own_bytes += program.casts.own_bytes() if program.casts else 0
        return program.inputs.own_bytes() + own_bytes + (program.outputs.own_bytes if self.shared else 0)


class Unwatched(Refusal):
    """The capture made a tensor that Python must not look at, as no eager call did. The next has to watch for that."""


class Attempt:
    """`audit` is entered round each capture itself."""

    def __init__(
        self, context: Context, warm_up: WarmUp, trial: Trial, branches: Branches | None, audit: Surround | None
    ) -> None:
        expected, call = warm_up.plan, trial.call
        assert warm_up.device and warm_up.dependencies and expected
        self._context, self._warm_up, self._policy, self._trial = context, warm_up, context.policy, trial
        self._device, self._expected, self._branches, self._audit = warm_up.device, expected, branches, audit
        self._dependencies, self._first_node = warm_up.dependencies, next_node()
        self._saving = Saving() if warm_up.differentiable else None
        self._shared: Pool | None = None
        self._parts: list[Any] = []
        self._copied_gradients = [] if self._saving else self._choose_gradients()
        self._inputs = Inputs(call, warm_up.mutated, [slot.owner for slot in self._copied_gradients])
        self._capturers: list[SegmentCapturer] = []
        names = [*call.names, *(slot.name for slot in self._copied_gradients)]
        static = call.static + [False] * len(self._copied_gradients)
        arguments = dict(zip(names, zip(self._inputs.tensors, static, strict=True), strict=True))
        shared = None if self._saving or self._policy.borrow_outputs else context.casts  # as for the pool
        self._casts = CastInputs(warm_up.casts, call.tensors, shared) if warm_up.casts else None
        self._lent: list[tuple[torch.Tensor, torch.Tensor]] = []
        copies = self._casts.casts.named(self._casts.tensors) if self._casts else {}
        setting = self._device, trial.reach, arguments, warm_up.buffers, copies
        self.recorder = BranchRecorder(*branches, *setting) if branches else CaptureRecorder(*setting)
        self.recorder.autocast_notes = warm_up.autocast_notes
        self.recorder.derivation = warm_up.constants.derivation(self.recorder.trace)

    def capture(self, concealment: Concealment | None, *, watches: bool) -> CapturedCall:
        """Raises a `Refusal` if it cannot be done. The `concealment` is used only where it `_should_conceal`."""
        self._inputs.load(self._trial.call.tensors)
        names, arguments = self._trial.call.names, self._inputs.tensors
        with lending(self._casts, self.recorder, self._dependencies, names, arguments) as self._lent:
            return self._capture(concealment if self._should_conceal() else None, watches=watches)

    def _should_conceal(self) -> bool:
        """Where a model would ask so as to skip a read that we can answer, and one graph can hold its eager path.
        Any other gets the kernels of a graph by hand. Code that is not torch's may have its own need to know."""
        ops, refused = self._expected.trace.ops, self._context.refused
        known = all(is_atens(op) and op.name not in refused for op in ops)
        return known and not self._expected.breaks and any("constant" in op.traits for op in ops)

    def _capture(self, concealment: Concealment | None, *, watches: bool) -> CapturedCall:
        recorder, trial, warm_up, target = self.recorder, self._trial, self._warm_up, self._context.target
        recorder.refused, recorder.tracer = self._context.refused, (tracer := ReadTracer(roots_of(target, trial.call)))
        recorder.undoable = not trial.before.left_out or warm_up.counts_its_writes
        if watches or needs_watching(self._expected, self._dependencies):
            recorder.watched = lambda number: number in recorder.judge.dynamic
        transcript = Transcript() if any(step.shares is not None for step in self._expected.steps) else None
        for slot, own in zip(self._copied_gradients, self._inputs.gradients, strict=True):
            slot.put(own)
        gradients = [slot.now() for slot in trial.gradients]
        args, kwargs = rebuild(trial.call.full_spec(), iter(self._inputs.tensors))
        trial.call.flatten_alike(args, kwargs, [], self._parts)
        try:
            capturer = self._capturer()
            saving = self._saving.collecting() if self._saving else contextlib.nullcontext()
            with saving, concealment or contextlib.nullcontext():
                result = recorder.capture(capturer, self._policy, transcript, trial.log.outcomes, target, args, kwargs)
            if recorder.floating and not recorder.watched:
                raise Unwatched
            if recorder.foreign and concealment and concealment.was_asked:
                raise Refusal("it launches kernels past the dispatcher")
            made = [slot for slot, before in zip(trial.gradients, gradients, strict=True) if slot.now() is not before]
            return self._assemble(result, tracer, made, transcript)
        finally:
            recorder.watched = recorder.tracer = None
            for change in tracer.dependencies.changes():
                change.slot.put(change.slot.value)

    def _choose_gradients(self) -> list[Slot]:
        """A gradient that the call finds is copied in, since each backward may make another. One that can be reached
        in some other way, as a part of a flat buffer can, has to be read where it lies."""
        warm_up = self._warm_up
        found = [slot for slot in self._trial.gradients if slot.value is not None and is_plain(slot.value)]
        others = [*(each.tensor for each in self._dependencies.tensors.values()), *self._trial.call.tensors]
        storages = [each.untyped_storage() for each in (*others, *(slot.value for slot in found)) if is_plain(each)]
        holders, used = collections.Counter(map(id, storages)), warm_up.used_storages()
        return [
            slot
            for slot in found
            if holders[id(storage := slot.value.untyped_storage())] == 1
            and storage.nbytes() == slot.value.nbytes
            and (id(storage) in used or (warm_up.has_unseen_kernels and id(slot.owner) in self._dependencies.gradients))
        ]

    def _pool(self) -> Pool:
        """Memory that has to last from one launch to a later one cannot be where other graphs work."""
        backend = self._context.backend
        if self._capturers or self._saving or self._policy.borrow_outputs or self._audit:
            return backend.pool(self._device)
        self._shared = self._context.pool.take(backend, self._device, self._expected.peak_bytes)
        return self._shared

    def _capturer(self) -> SegmentCapturer:
        beside, warm_up = self._capturers[0] if self._capturers else None, self._warm_up
        randomness: Randomness = "none" if not warm_up.draws else "folded" if self._policy.fold else "ordinary"
        width = self._branches.schedule.width if self._branches else 1
        capturer = self._context.backend.capturer(self._pool(), randomness=randomness, beside=beside, branches=width)
        operators = [op for op in self._expected.trace.ops if op.kind == "operator"]
        if uses := [op for op in operators if _USES_BLAS.search(op.name)]:
            narrow = (value.dtype for op in uses for value in op.inputs if value.dtype in ("bfloat16", "float16"))
            capturer.reserve_workspace(getattr(torch, next(narrow, "float32")))
        # The trap for launches on the default stream also springs on other threads, so it is set only where needed.
        custom = any(not op.name.startswith(("aten.", "prims.", "inductor.")) for op in operators)
        capturer.catches_default_stream = warm_up.calls_native or custom or threading.active_count() == 1
        capturer.surround = self._audit or contextlib.nullcontext
        self._capturers.append(capturer)
        return capturer

    def _assemble(
        self, result: Any, tracer: ReadTracer, gradients: list[Slot], transcript: Transcript | None
    ) -> CapturedCall:
        recorder, warm_up, call = self.recorder, self._warm_up, self._trial.call
        left = self._published(tracer, tracer.dependencies.changes())
        warm_up.note_writes(recorder, call)
        write_backs = [index for index in self._inputs.copied if call.names[index] in warm_up.mutated]
        borrow = self._policy.borrow_outputs and not self._saving
        results = Results(recorder, self._inputs, call, self._parts, borrow=borrow, shared=bool(self._shared))
        outputs = results.outputs(result, [*left, *gradients], write_backs)
        made = warm_up.describe_inputs(plan(recorder.trace, self._policy))
        steps, segments = link(recorder, made, transcript, self._capturer)
        for capturer in self._capturers:
            capturer.finish()
        lasting = (number for number, each in enumerate(recorder.trace.buffers) if each.origin in ("state", "hidden"))
        state = {number: storage for number in lasting if (storage := recorder.buffers.storage(number)) is not None}
        program = Program(
            self._inputs,
            self._capturers,
            steps,
            any(isinstance(step, EagerStep) for step in steps),
            [(index, call.names[index] in warm_up.counted) for index in write_backs],
            self._written_gradients(),
            outputs,
            warm_up.versioned,
            list(state.values()),
            self._casts,
        )
        dependencies = Dependencies.union(self._dependencies, tracer.dependencies)
        dependencies.forget([*left, *warm_up.published])
        for spec in (outputs.result, *(spec for _, spec, _ in outputs.published)):
            dependencies.pinned.update(map(id, opaque(spec)))
        program.pair = self._pair(results.leaving, tracer, dependencies)
        static = [] if program.pair else self._static_gradients(state)
        guard = Guard(dependencies, recorder.buffers.hidden.values(), static, counts_gradients=not program.pair)
        notes = self._capturers[0].notes + unmatched(self._policy, recorder.trace)
        if self._shared:
            self._context.pool.keep(self._shared)
        return CapturedCall(
            program, guard, made, segments, notes, recorder.foreign, state, self._branches, self._shared
        )

    def _pair(self, leaving: list[torch.Tensor], tracer: ReadTracer, dependencies: Dependencies) -> Pair | None:
        if self._saving is None:
            return None
        if problem := unpairable(tracer):
            raise Refusal(problem)
        leaves = {key: each.tensor for key, each in dependencies.tensors.items()}
        pairing = Pairing(self.recorder, self._saving, leaves, self._inputs.tensors, self._lent)
        return pairing.pair(leaving, self._expected.trace, self._context, self._capturers[0].pool, self._casts)

    def _published(self, tracer: ReadTracer, changes: list[Change]) -> list[Slot]:
        """Where the call leaves values that it does not read. A replay leaves them there too."""
        if problem := unrepeatable(tracer, changes):
            raise Refusal(problem)
        slots, stores = [change.slot for change in changes], tracer.dependencies.stores()
        strays = [slot for slot in slots if place(slot) not in self._warm_up.stores]
        if strays := strays or [slot for slot in self._warm_up.published if place(slot) not in stores]:
            raise Refusal(f"only some of its calls set {strays[0].name}")
        for slot in () if self._saving else slots:
            tensors: list[torch.Tensor] = []
            flatten_result(slot.now(), tensors, self._trial.reach, self._parts)
            if any(
                needs_gradient(each, self._first_node) for each in tensors if id(each) not in self._trial.reach.objects
            ):
                raise Refusal(NO_GRADIENTS.format(f"what it leaves in {slot.name}"))
        return [Slot(slot.owner, slot.key, slot.is_item, slot.name, MISSING) for slot in slots]

    def _written_gradients(self) -> list[int]:
        recorder, first = self.recorder, len(self._trial.call.tensors)
        ops = recorder.trace.ops
        written = {value.buffer for op in ops for value in op.writes + op.inputs * (op.kind == "function")}
        own = enumerate(recorder.arguments[first:], first)
        return [index for index, value in own if recorder.foreign or value.buffer in written]

    def _static_gradients(self, state: dict[int, Storage]) -> list[Slot]:
        """Those of a model that is trained elsewhere come and go, and are nothing to this graph."""
        used, copied = set(map(id, state.values())), set(map(id, self._copied_gradients))
        slots = [slot for slot in self._trial.gradients if slot.value is not None and id(slot) not in copied]
        unseen = self._dependencies.gradients if self.recorder.foreign else ()
        return [
            s for s in slots if is_plain(s.value) and (id(s.value.untyped_storage()) in used or id(s.owner) in unseen)
        ]


def needs_watching(expected: Plan, dependencies: Dependencies) -> bool:
    """Watching Python's looks at tensors makes torch.compile recompile and turns some fast paths off, so it is done
    only where there is something to look at: a tensor on the host, or one that an eager operator made."""
    on_host = any(not buffer.on_device and buffer.origin == "input" for buffer in expected.trace.buffers)
    on_host |= any(each.tensor.device.type != expected.trace.device for each in dependencies.tensors.values())
    eager = (expected.trace.ops[step.start] for step in expected.breaks)
    return on_host or any(op.kind == "operator" and op.outputs for op in eager)
