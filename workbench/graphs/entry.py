"""The life of one cache entry: eager calls, a capture, a verified replay, and then replays alone."""

import contextlib
import statistics
from collections.abc import Callable, Hashable, Iterable
from time import perf_counter
from typing import Any

import torch

from workbench.graphs.build.attempt import Attempt, CapturedCall, Surround
from workbench.graphs.build.capture_recorder import Unsafe
from workbench.graphs.build.trial import Trial
from workbench.graphs.build.undo import make_undo
from workbench.graphs.build.verification import Verification
from workbench.graphs.build.warm_up import WarmUp
from workbench.graphs.cuda.backend import Backend, synchronize
from workbench.graphs.cuda.capture import no_collection
from workbench.graphs.cuda.versions import untested
from workbench.graphs.entry_states import Eager, Racing, Replaying, State, Verifying, Warming
from workbench.graphs.errors import Refusal, ReplayError, first_line, warn
from workbench.graphs.optrace.outcomes import OutcomeLog, repeating
from workbench.graphs.planning.planner import plan
from workbench.graphs.planning.purity import is_safe_to_discard
from workbench.graphs.policy import FEWEST_WARM_UPS, Policy
from workbench.graphs.replay.call import Call
from workbench.graphs.replay.guard import Guard
from workbench.graphs.replay.program import Undone
from workbench.graphs.state.snapshot import HostSnapshot
from workbench.graphs.state.tensors import Storage
from workbench.records import plan as records

_MOST_ATTEMPTS = 8
_MOST_PUT_OFF = 3
_RACED_CALLS = 7


class CacheEntry:
    """Serves one key in one host state: that in which its `guard` holds. Until it has one it serves any."""

    key: Hashable  # both are the cache's
    number: int

    def __init__(
        self, target: Callable[..., Any], policy: Policy, backend: Backend, call: Call, text: str, state: Warming
    ) -> None:
        self._target, self._policy, self._backend = target, policy, backend
        self._warm_up = WarmUp(target, policy, backend)
        self._plan: records.Plan | None = None
        self._refused: dict[str, str] = {}
        self._layout = call.key[1:4]
        self.text, self.strides = text, call.key.strides
        self.notes: list[str] = []
        self.state: State = state
        self.guard: Guard | None = None
        self.hits = self.replays = self.captures = self._put_off = 0
        self.returned_to = self.paid = False  # for `Variants`

    @property
    def phase(self) -> records.Phase:
        return self.state.phase

    @property
    def captured(self) -> CapturedCall | None:
        state = self.state.replaying if isinstance(self.state, Racing) else self.state
        return state.captured if isinstance(state, Verifying | Replaying) else None

    def fits(self, call: Call) -> bool:
        """By the part of the key that no policy may leave out."""
        return bool(self._layout == call.key[1:4])

    def lend(self) -> CapturedCall | None:
        """Its graphs, if they may also serve arguments with other strides."""
        if not isinstance(state := self.state, Replaying) or state.captured.program.outputs.views_arguments:
            return None
        return state.captured if state.captured.guard.holds() else None

    def pool_bytes(self) -> int | None:
        return sum(each.pool_bytes() for each in self.captured.program.capturers) if self.captured else None

    def launch_before_checks(self, args: tuple[Any, ...]) -> tuple[Any] | None:
        """Replays before the key is known, if that can do no harm and these tensors fit."""
        if not isinstance(state := self.state, Replaying) or not state.discardable:
            return None
        captured = state.captured
        fits = captured.program.inputs.take(args) and captured.guard.memory_holds()
        return (captured.program.run(list(args)),) if fits else None

    def __call__(self, call: Call, launched: tuple[Any] | None = None) -> Any:
        """`launched` is what `launch_before_checks` gave for this call."""
        match state := self.state:
            case Replaying():
                return self._replay(state, call, launched)
            case Eager():
                return self._target(*call.args, **call.kwargs)
            case Racing():
                return self._race(state, call)
        with no_collection():  # recording makes enough objects to set off a full collection, which is slow
            return self._verify(state, call) if isinstance(state, Verifying) else self._warm(state, call)

    def recapture(self, call: Call, surround: Surround) -> None:
        """Takes no effect. The first capture was verified, and whoever asks for another checks it."""
        if not isinstance(state := self.state, Replaying):
            return
        trial = Trial(self._warm_up, call)
        host = HostSnapshot(trial.reach)
        self._warm_up.call(call, trial.log)
        trial.end_real_call()
        trial.rewind()
        self._capture(trial, surround)
        if captured := self.captured:
            self._settle(captured, trial, (), discardable=state.discardable)
        trial.rewind()
        host.restore()

    def _replay(self, state: Replaying, call: Call, launched: tuple[Any] | None = None) -> Any:
        try:
            result = launched[0] if launched else state.captured.program.run(call.tensors)
        except Undone as undone:
            outcomes, reason = undone.outcomes, undone.reason
        except ReplayError as error:
            self._stay_eager(str(error))
            raise ReplayError(f"{error}. It follows a collective, which one rank alone cannot make again.") from None
        else:
            self.replays += 1
            return result
        if reason:
            self._stay_eager(reason)
        with repeating(outcomes):
            return self._target(*call.args, **call.kwargs)

    def _warm(self, state: Warming, call: Call) -> Any:
        if self._warm_up.calls < state.calls or self.guard is None or self._warm_up.trace is None:
            return self._call_eagerly(call)
        if state.lent and not self._warm_up.mutated and state.lent.guard.holds():
            return self._verify(Verifying(state.lent, lent=True), call)
        result, trial = self._call_for_trial(call)
        if trial:
            with trial.rewound():
                self._capture(trial, contextlib.nullcontext)
        return result

    def _call_eagerly(self, call: Call, log: OutcomeLog | None = None) -> Any:
        warm_up = self._warm_up
        result = warm_up.call(call, log)
        if warm_up.cause:
            self._stay_eager(warm_up.cause)
        elif self.guard is None and warm_up.dependencies:
            self.guard = Guard(warm_up.dependencies)
        return result

    def _call_for_trial(self, call: Call) -> tuple[Any, Trial | None]:
        """No trial can follow a call that has changed the state in which it was made."""
        trial = Trial(self._warm_up, call)
        result = self._call_eagerly(call, trial.log)
        if isinstance(self.state, Eager) or self.guard is None:
            return result, None
        if not self.guard.holds_but_for_gradients():
            self._put_off += 1
            if self._put_off == _MOST_PUT_OFF:
                self._stay_eager(f"it changes what it also reads: {self.guard.changes()[0]}")
            return result, None
        trial.end_real_call()
        return result, trial

    def _capture(self, trial: Trial, surround: Surround) -> None:
        freed = False
        for number in range(_MOST_ATTEMPTS):
            if number:
                trial.rewind()
            attempt = None
            try:
                attempt = Attempt(self._warm_up, self._policy, self._backend, trial, surround)
                return self._captured(attempt.capture(self._target, self._refused))
            except Unsafe as unsafe:
                self._refused[unsafe.name], reason = unsafe.message, str(unsafe)
                self._warm_up.mark_refused(self._refused)
                continue
            except Refusal as refusal:
                reason = str(refusal)
                if isinstance(refusal.__cause__, torch.OutOfMemoryError) and not freed:
                    freed = True
                    torch.cuda.empty_cache()  # which the allocator cannot do during a capture
                    continue
                if attempt:
                    self._note_refusal(attempt)
            except Exception as error:
                reason = f"the capture raised {first_line(error)}{untested(torch.__version__)}"
            break
        self._stay_eager(reason)

    def _note_refusal(self, attempt: Attempt) -> None:
        """The eager calls' plan is whole, so it is the one to show, unless it lacks what the capture met."""
        seen, expected = plan(attempt.recorder.trace, self._policy), self._warm_up.plan
        self._plan = seen if seen.refusal and not (expected and expected.refusal) else None

    def _captured(self, captured: CapturedCall) -> None:
        self.captures += 1
        self.state, self.guard, self._plan = Verifying(captured), captured.guard, captured.plan
        self.notes += [note for note in captured.notes if note not in self.notes]
        if not captured.segments:
            raise Refusal("it launches nothing on the GPU that a graph could hold")

    def _verify(self, state: Verifying, call: Call) -> Any:
        captured = state.captured
        result, trial = self._call_for_trial(call)
        if trial is None or self._warm_up.trace is None:
            return result
        verification = Verification(captured.program, trial, result)
        with trial.rewound():
            mismatch = verification.mismatch(captured.plan.trace, self._warm_up.trace)
        if state.lent and (mismatch or self._warm_up.mutated):
            self.state = Warming(FEWEST_WARM_UPS)
        elif mismatch:
            self._stay_eager(mismatch + untested(torch.__version__))
        elif state.lent:
            self._borrow(captured)
        else:
            written = [trial.before.kept[key][0] for key in verification.written]
            quiet = not (written or verification.draws) and self._only_computes(captured, call)
            self._settle(captured, trial, written, discardable=quiet)
            for note in captured.program.capturers[0].notes:
                warn(note)
        return result

    def _settle(self, captured: CapturedCall, trial: Trial, written: Iterable[Storage], *, discardable: bool) -> None:
        program, versioned = captured.program, (tensor.untyped_storage() for tensor in self._warm_up.versioned)
        unseen = [*written, *versioned] if captured.foreign else []
        try:
            program.undo = make_undo(
                program, captured.plan.trace, captured.state, unseen, captured.guard.dependencies, trial
            )
        except Refusal as refusal:
            return self._stay_eager(str(refusal))
        replaying = Replaying(captured, discardable)
        self.state = Racing(replaying) if self._policy.keep_faster else replaying
        self._warm_up.release()

    def _borrow(self, captured: CapturedCall) -> None:
        assert self._warm_up.dependencies
        self.guard = captured.guard.also(self._warm_up.dependencies)
        self.state, self._plan = Replaying(captured, discardable=False), captured.plan
        self.notes.append("It runs the graphs of an entry whose arguments have other strides.")
        self._warm_up.release()

    def _only_computes(self, captured: CapturedCall, call: Call) -> bool:
        """One verified replay is not proof enough: a kernel that adds zeros to the state seems to leave it alone."""
        program, warm_up = captured.program, self._warm_up
        if captured.plan.breaks or program.write_backs or program.outputs.published or program.versioned:
            return False
        if self._policy.borrow_outputs or program.inputs.learnable:  # the last result may be this call's argument
            return False
        if captured.foreign and (warm_up.may_assert or not warm_up.counts_its_writes):
            return False
        return is_safe_to_discard(captured.plan.trace) and all(tensor.is_floating_point() for tensor in call.tensors)

    def _race(self, state: Racing, call: Call) -> Any:
        """Real calls are timed, each way in turn, so that nothing has to be undone."""
        assert self._warm_up.device
        replaying = len(state.replays_s) <= len(state.eager_s)
        synchronize(self._warm_up.device)
        started = perf_counter()
        result = self._replay(state.replaying, call) if replaying else self._target(*call.args, **call.kwargs)
        synchronize(self._warm_up.device)
        (state.replays_s if replaying else state.eager_s).append(perf_counter() - started)
        if len(state.eager_s) == _RACED_CALLS:
            replay_us, eager_us = (statistics.median(times) * 1e6 for times in (state.replays_s, state.eager_s))
            self.state = state.replaying
            if eager_us < replay_us:
                self._stay_eager(f"eager measured faster: {eager_us:.1f} µs a call, against {replay_us:.1f} µs")
        return result

    def _stay_eager(self, reason: str) -> None:
        """It keeps a guard, since the cause may go, as a hook does when it is removed."""
        dependencies = self._warm_up.dependencies
        self.state, self.guard = Eager(reason), Guard(dependencies, counts_gradients=False) if dependencies else None
        self._warm_up.release()
        warn(f"{name_of(self._target)} stays eager for ({self.text}): {reason}.")

    def report(self) -> records.Entry:
        captured, reason = self.captured, self.state.reason if isinstance(self.state, Eager) else ""
        counts = self.hits, self.replays, self.captures, len(captured.segments) if captured else 0
        made = self._plan or self._warm_up.plan
        return records.Entry(self.text, self.phase, reason, *counts, self.pool_bytes(), made, list(self.notes))


def name_of(target: Any) -> str:
    return str(getattr(target, "__name__", type(target).__name__))
