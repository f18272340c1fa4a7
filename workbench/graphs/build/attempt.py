"""One attempt to capture a call. It leaves the model as it found it, so the call itself still has to be made."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch

from workbench.graphs.build.assembly import Results, flatten_result, link
from workbench.graphs.build.capture_recorder import CaptureRecorder
from workbench.graphs.build.gradients import NO_GRADIENTS, needs_gradient
from workbench.graphs.build.sharing import Transcript
from workbench.graphs.build.warm_up import WarmUp
from workbench.graphs.cuda.backend import Backend
from workbench.graphs.cuda.segments import Randomness, Segment, SegmentCapturer
from workbench.graphs.errors import Refusal
from workbench.graphs.planning.planner import plan, unmatched
from workbench.graphs.policy import Policy
from workbench.graphs.replay.call import Call
from workbench.graphs.replay.guard import Guard
from workbench.graphs.replay.program import Inputs, Program
from workbench.graphs.state.reach import MISSING, SCALARS, Slot
from workbench.graphs.state.snapshot import HostSnapshot
from workbench.graphs.state.structure import rebuild
from workbench.graphs.state.tensors import is_plain
from workbench.records.plan import Plan

Surround = Callable[[], AbstractContextManager[None]]
_USES_BLAS = re.compile(r"mm|mv|dot|matmul|linear|linalg|rnn|lstm|gru|attention|conv|^(?!aten|triton)")


@dataclass
class CapturedCall:
    program: Program
    guard: Guard
    plan: Plan
    segments: list[Segment]
    notes: list[str]
    foreign: bool  # whether it holds kernels that are no operator's, as compiled code, CuPy and CuTe launch


class Attempt:
    def __init__(self, warm_up: WarmUp, policy: Policy, backend: Backend, call: Call, surround: Surround) -> None:
        expected = warm_up.plan
        assert warm_up.device and expected
        self._warm_up, self._policy, self._backend, self._call = warm_up, policy, backend, call
        self._device, self._expected, self._surround = warm_up.device, expected, surround
        self._reach = warm_up.reach(call)
        self._inputs = Inputs(call, warm_up.mutated)
        self._capturers: list[SegmentCapturer] = []
        arguments = dict(zip(call.names, zip(self._inputs.tensors, call.static, strict=True), strict=True))
        self.recorder = CaptureRecorder(self._device, self._reach, arguments, warm_up.buffers)

    def capture(self, target: Callable[..., Any], refused: dict[str, str]) -> CapturedCall:
        """Raises a `Refusal` if it cannot be done."""
        recorder, call = self.recorder, self._call
        recorder.refused = refused
        if needs_watching(self._expected):
            recorder.watched = lambda number: number in recorder.judge.dynamic
        transcript = Transcript() if any(step.shares is not None for step in self._expected.steps) else None
        host, snapshot = HostSnapshot(self._reach), self._warm_up.snapshot(self._reach, call)
        try:
            self._inputs.load(call.tensors)
            args, kwargs = rebuild(call.full_spec(), iter(self._inputs.tensors))
            result = recorder.capture(self._capturer(), self._policy, transcript, target, args, kwargs)
            return self._assemble(result, host.changes(), transcript)
        finally:
            recorder.watched = None
            host.restore()
            snapshot.restore()

    def _capturer(self) -> SegmentCapturer:
        beside = self._capturers[0] if self._capturers else None
        randomness: Randomness = "none" if not self._warm_up.draws else "folded" if self._policy.fold else "ordinary"
        capturer = self._backend.capturer(self._device, randomness=randomness, beside=beside)
        if uses := [op for op in self._expected.trace.ops if op.kind == "operator" and _USES_BLAS.search(op.name)]:
            narrow = (value.dtype for op in uses for value in op.inputs if value.dtype in ("bfloat16", "float16"))
            capturer.reserve_workspace(getattr(torch, next(narrow, "float32")))
        capturer.surround = self._surround
        self._capturers.append(capturer)
        return capturer

    def _assemble(self, result: Any, changes: list[Slot], transcript: Transcript | None) -> CapturedCall:
        recorder, call = self.recorder, self._call
        self._warm_up.note_writes(recorder, call)
        write_backs = [index for index in self._inputs.copied if call.names[index] in self._warm_up.mutated]
        results = Results(recorder, self._inputs, set(write_backs))
        spec, order = results.add(result, borrow=self._policy.borrow_outputs)
        # A gradient is the graph's own tensor, as with a capture by hand: a copy would double their memory.
        published = [
            (Slot(slot.owner, slot.key, slot.is_item, slot.name), *results.add(slot.now(), borrow=slot.key == "grad"))
            for slot in changes
            if self._is_published(slot)
        ]
        made = plan(recorder.trace, self._policy)
        self._warm_up.describe_inputs(made)
        steps, segments = link(recorder, made, transcript, self._capturer)
        for capturer in self._capturers:
            capturer.finish()
        hidden = list(recorder.buffers.hidden.values())
        counted = [(index, call.names[index] in self._warm_up.counted) for index in write_backs]
        held = [recorder.buffers.storage(n) for n, each in enumerate(recorder.trace.buffers) if each.origin == "state"]
        held += [slot.value for slot in changes if slot.key != "grad"]  # compiled kernels may read them unseen
        program = Program(self._inputs, self._capturers, steps, counted, spec, results.fetches, order, published, held)
        notes = self._capturers[0].notes + _lost_effects(changes, recorder) + unmatched(self._policy, recorder.trace)
        guard = Guard(self._reach, changes + self._unread_gradients(held), hidden)
        return CapturedCall(program, guard, made, segments, notes, recorder.foreign)

    def _unread_gradients(self, held: list[Any]) -> list[Slot]:
        """Those of a model that is trained elsewhere come and go, and are nothing to this graph."""
        read = set(map(id, held))
        slots = (slot for slot in self._reach.slots if slot.key == "grad" and isinstance(slot.owner, torch.Tensor))
        made = [slot for slot in slots if slot.value is not None and is_plain(slot.value)]
        return [] if self.recorder.foreign else [slot for slot in made if id(slot.value.untyped_storage()) not in read]

    def _is_published(self, slot: Slot) -> bool:
        """Whether the call leaves tensors there for its caller, as backward does in `.grad`."""
        if slot.key == "grad":
            return True
        if slot.value is MISSING and not isinstance(slot.key, str):
            return False  # a memo, under a key that the next call would not use
        tensors: list[torch.Tensor] = []
        flatten_result(slot.now(), tensors, self._reach)
        if any(needs_gradient(tensor) for tensor in tensors if id(tensor) not in self._reach.objects):
            raise Refusal(NO_GRADIENTS.format(f"what it leaves in {slot.name}"))
        return bool(tensors) and self._ours(tensors)

    def _ours(self, tensors: list[torch.Tensor]) -> bool:
        """What an eager function leaves in the model, it leaves there again at each replay."""
        buffers = self.recorder.buffers
        return all(self.recorder.trace.buffers[buffers.value(tensor).buffer].origin != "inside" for tensor in tensors)


def needs_watching(expected: Plan) -> bool:
    """Watching Python's reads makes torch.compile recompile and turns some fast paths off, so it is done only where
    there is something to read: a tensor on the host, or one that an eager operator made."""
    on_host = any(not buffer.on_device and buffer.origin == "input" for buffer in expected.trace.buffers)
    return on_host or any(expected.trace.ops[step.start].kind == "operator" for step in expected.breaks)


def _lost_effects(changes: list[Slot], recorder: CaptureRecorder) -> list[str]:
    names = [slot.name for slot in changes if isinstance(slot.now(), SCALARS) and slot.key != "grad"]
    if not names or any(op.kind == "function" for op in recorder.trace.ops):
        return []
    return [f"The model's Python changes {', '.join(names[:3])} at each call. Replay does not."]
