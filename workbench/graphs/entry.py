"""The life of one cache entry: eager calls, a capture, a verified replay, and then replays alone."""

import contextlib
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, ClassVar

from workbench.graphs.build.attempt import Attempt, CapturedCall, Surround
from workbench.graphs.build.capture_recorder import Unsafe
from workbench.graphs.build.verification import Verification
from workbench.graphs.build.warm_up import WarmUp
from workbench.graphs.cuda.backend import Backend, synchronize
from workbench.graphs.cuda.capture import no_collection
from workbench.graphs.errors import Refusal, ReplayError, first_line, warn
from workbench.graphs.planning.planner import plan
from workbench.graphs.planning.purity import changes_state, is_safe_to_discard, only_computes
from workbench.graphs.policy import FEWEST_WARM_UPS, Policy
from workbench.graphs.replay.call import Call
from workbench.records import plan as records

_MOST_ATTEMPTS = 8
_MOST_MOVES = 4  # in a row, with hardly a replay between them
_WORTHWHILE_REPLAYS = 2
_RACED_CALLS = 7


@dataclass
class Warming:
    phase: ClassVar[records.Phase] = "warming"
    calls: int  # that come before the capture


@dataclass
class Verifying:
    phase: ClassVar[records.Phase] = "verifying"
    captured: CapturedCall


@dataclass
class Replaying:
    phase: ClassVar[records.Phase] = "graphed"
    captured: CapturedCall
    changes_state: bool  # by its operators, or by any kernel of the replay that was verified
    discardable: bool  # whether a replay that nobody wanted would leave no trace


@dataclass
class Racing:
    phase: ClassVar[records.Phase] = "racing"
    replaying: Replaying
    replays_s: list[float] = field(default_factory=list)
    eager_s: list[float] = field(default_factory=list)


@dataclass
class Eager:
    phase: ClassVar[records.Phase] = "eager"
    reason: str


State = Warming | Verifying | Racing | Replaying | Eager


class CacheEntry:
    def __init__(self, target: Callable[..., Any], policy: Policy, backend: Backend, mutated: set[str]) -> None:
        self._target, self._policy, self._backend = target, policy, backend
        self._warm_up = WarmUp(target, policy, backend, mutated)
        self._plan: records.Plan | None = None
        self._refused: dict[str, str] = {}
        self._moves = self._replays_then = 0
        self._text = ""
        self._layout: Any = None
        self._notes: list[str] = []
        self.state: State = Warming(policy.warm_ups)
        self.hits = self.replays = self.captures = 0

    @property
    def phase(self) -> records.Phase:
        return self.state.phase

    @property
    def captured(self) -> CapturedCall | None:
        state = self.state.replaying if isinstance(self.state, Racing) else self.state
        return state.captured if isinstance(state, Verifying | Replaying) else None

    def label(self, text: str, call: Call) -> None:
        self._text, self._layout = text, call.key[1:3]

    def fits(self, call: Call) -> bool:
        """By the part of the key that no policy may leave out."""
        return bool(self._layout == call.key[1:3])

    def launch_before_checks(self, args: tuple[Any, ...]) -> tuple[Any] | None:
        """Replays before the key is known, if that can do no harm and these tensors fit."""
        if not isinstance(state := self.state, Replaying) or not state.discardable:
            return None
        captured = state.captured
        fits = captured.program.inputs.take(args) and captured.guard.memory_holds()
        return (captured.program.run(list(args)),) if fits else None

    def __call__(self, call: Call, launched: tuple[Any] | None = None) -> Any:
        """`launched` is what `launch_before_checks` gave for this call."""
        if (captured := self.captured) and not captured.guard.holds():
            self._start_again(captured.guard.culprit())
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
        """The first capture was verified. Whoever asks for another checks it."""
        if isinstance(state := self.state, Replaying):
            self._capture(call, surround)
            if captured := self.captured:
                self.state = Replaying(captured, state.changes_state, state.discardable)

    def _warm(self, state: Warming, call: Call) -> Any:
        if self._warm_up.calls >= state.calls and self._warm_up.trace is not None:
            self._capture(call, contextlib.nullcontext)
        return self._target(*call.args, **call.kwargs) if isinstance(self.state, Eager) else self._watch(call)

    def _replay(self, state: Replaying, call: Call, launched: tuple[Any] | None = None) -> Any:
        try:
            result = launched[0] if launched else state.captured.program.run(call.tensors)
        except ReplayError as error:
            self._stay_eager(str(error))
            if state.changes_state:
                raise ReplayError(f"{error}. Part of this call has taken effect. Later calls run eagerly.") from None
            return self._target(*call.args, **call.kwargs)
        self.replays += 1
        return result

    def _only_computes(self, captured: CapturedCall, call: Call) -> bool:
        """One verified replay is not proof enough: a kernel that adds zeros to the state seems to leave it alone."""
        if captured.plan.breaks or captured.program.write_backs or captured.program.published:
            return False
        if self._policy.borrow_outputs:  # the last result may be this call's argument
            return False
        if captured.foreign and not (self._warm_up.compiled and is_safe_to_discard(self._warm_up.reach(call).tensors)):
            return False
        return only_computes(captured.plan.trace) and all(tensor.is_floating_point() for tensor in call.tensors)

    def _watch(self, call: Call) -> Any:
        result = self._warm_up.call(call)
        if self._warm_up.cause:
            self._stay_eager(self._warm_up.cause)
        return result

    def _capture(self, call: Call, surround: Surround) -> None:
        for _ in range(_MOST_ATTEMPTS):
            attempt = Attempt(self._warm_up, self._policy, self._backend, call, surround)
            try:
                captured = attempt.capture(self._target, self._refused)
            except Unsafe as unsafe:
                self._refused[unsafe.name], reason = unsafe.message, str(unsafe)
                self._warm_up.mark_refused(self._refused)
                continue
            except Refusal as refusal:
                reason = str(refusal)
                self._note_refusal(attempt)
            except Exception as error:
                reason = f"the capture raised {first_line(error)}"
            else:
                return self._captured(captured)
            break
        self._stay_eager(reason)

    def _note_refusal(self, attempt: Attempt) -> None:
        """The eager calls' plan is whole, so it is the one to show, unless it lacks what the capture met."""
        seen, expected = plan(attempt.recorder.trace, self._policy), self._warm_up.plan
        self._plan = seen if seen.refusal and not (expected and expected.refusal) else None

    def _captured(self, captured: CapturedCall) -> None:
        self.captures += 1
        self.state, self._plan = Verifying(captured), captured.plan
        self._notes += [note for note in captured.notes if note not in self._notes]
        for note in captured.program.capturers[0].notes:
            warn(note)
        if not captured.segments:
            self._stay_eager("it launches nothing on the GPU that a graph could hold")

    def _verify(self, state: Verifying, call: Call) -> Any:
        verification = Verification(captured := state.captured, self._warm_up, call)
        result = self._watch(call)
        assert self._warm_up.trace
        if self.state is not state:
            return result
        if mismatch := verification.mismatch(result, self._warm_up.trace):
            self._stay_eager(mismatch)
            return result
        if verification.left_out:
            self._notes.append(
                f"There was no room to copy {verification.left_out} tensors that no operator writes. If a kernel "
                "writes one past the dispatcher, that write was not verified, and was not undone."
            )
            warn(self._notes[-1])
        changes = verification.changed_state or changes_state(captured.plan.trace)
        replaying = Replaying(captured, changes, not changes and self._only_computes(captured, call))
        self.state = Racing(replaying) if self._policy.keep_faster else replaying
        return result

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

    def _start_again(self, culprit: str) -> None:
        """The calls have been seen to repeat, so the new capture need not wait as long."""
        self._moves = 1 if self.replays - self._replays_then >= _WORTHWHILE_REPLAYS else self._moves + 1
        self._replays_then = self.replays
        # Gradients that accumulate here are made under another key, which makes new ones until it too is graphed.
        if self._moves >= _MOST_MOVES + self._policy.warm_ups * culprit.endswith(".grad"):
            return self._stay_eager(f"{culprit} keeps being replaced between calls. Update it in place, or pass it in")
        if (note := f"It was captured again because {culprit} moved.") not in self._notes:
            self._notes.append(note)
        self._warm_up = WarmUp(self._target, self._policy, self._backend, self._warm_up.mutated, self._warm_up.counted)
        self.state = Warming(FEWEST_WARM_UPS)

    def _stay_eager(self, reason: str) -> None:
        self.state = Eager(reason)
        self._warm_up.release()
        name = getattr(self._target, "__name__", type(self._target).__name__)
        warn(f"{name} stays eager for ({self._text}): {reason}.")

    def report(self) -> records.Entry:
        captured, reason = self.captured, self.state.reason if isinstance(self.state, Eager) else ""
        pool_bytes = sum(each.pool_bytes() for each in captured.program.capturers) if captured else None
        counts = self.hits, self.replays, self.captures, len(captured.segments) if captured else 0
        made = self._plan or self._warm_up.plan
        return records.Entry(self._text, self.phase, reason, *counts, pool_bytes, made, list(self._notes))
