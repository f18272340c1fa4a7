"""The life of one cache key: eager calls, a capture, a verified replay, and then replays alone."""

import statistics
from collections.abc import Callable
from time import perf_counter
from typing import Any

from workbench.graphs.build.attempt import Attempt, CapturedCall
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


class Entry:
    def __init__(self, target: Callable[..., Any], policy: Policy, backend: Backend, mutated: set[str]) -> None:
        self._target, self._policy, self._backend = target, policy, backend
        self._warm_up = WarmUp(target, policy, backend, mutated)
        self._warm_ups = policy.warm_ups
        self._plan: records.Plan | None = None
        self._refused: dict[str, str] = {}
        self._times_s: tuple[list[float], list[float]] = ([], [])  # replays and eager calls
        self._moves = self._replays_then = 0
        self._changed_state = True  # by its operators, or by any kernel of the replay that was verified
        self._discardable = False  # whether a replay that nobody wanted would leave no trace
        self.capture: CapturedCall | None = None
        self.phase: records.Phase = "warming"
        self.text, self.reason = "", ""
        self.layout: Any = None  # the part of the key that no policy may leave out
        self.notes: list[str] = []
        self.hits = self.replays = self.captures = 0

    def launch_before_checks(self, args: tuple[Any, ...]) -> tuple[Any] | None:
        """Replays before the key is known, if that can do no harm and these tensors fit. Only `keeps` may use it."""
        if not (self._discardable and self.phase == "graphed" and (capture := self.capture)):
            return None
        fits = capture.program.inputs.take(args) and capture.guard.memory_holds()
        return (capture.program.run(list(args)),) if fits else None

    def keeps(self) -> bool:
        """Whether a replay that is under way stands. The slow half of the guard runs while the GPU works."""
        holds = self.capture is not None and self.capture.guard.holds()
        self.replays += holds
        return holds

    def __call__(self, call: Call) -> Any:
        if self._discardable and self.phase == "graphed" and self.capture and self.capture.guard.memory_holds():
            result = self.capture.program.run(call.tensors)
            if self.keeps():  # or nobody sees this result
                return result
        if self.capture and not self.capture.guard.holds():
            self._start_again(self.capture.guard.culprit())
        if self.phase == "graphed":
            return self._replay(call)
        if self.phase == "eager":
            return self._target(*call.args, **call.kwargs)
        if self.phase == "racing":
            return self._race(call)
        with no_collection():  # recording makes enough objects to set off a full collection, which is slow
            return self._prepare(call)

    def _prepare(self, call: Call) -> Any:
        if self.phase == "verifying":
            return self._verify(call)
        if self._warm_up.calls >= self._warm_ups and self._warm_up.trace is not None:
            self.capture_now(call)
        return self._watch(call) if self.phase != "eager" else self._target(*call.args, **call.kwargs)

    def _replay(self, call: Call) -> Any:
        assert self.capture
        try:
            result = self.capture.program.run(call.tensors)
        except ReplayError as error:
            self._stay_eager(str(error))
            if self._changed_state:
                raise ReplayError(f"{error}. Part of this call has taken effect. Later calls run eagerly.") from None
            return self._target(*call.args, **call.kwargs)
        self.replays += 1
        return result

    def _is_discardable(self, call: Call) -> bool:
        """One verified replay is not proof enough: a kernel that adds zeros to the state seems to leave it alone."""
        assert self.capture
        capture, program = self.capture, self.capture.program
        if self._changed_state or capture.plan.breaks or program.write_backs or program.published:
            return False
        if self._policy.borrow_outputs:  # the last result may be this call's argument
            return False
        if capture.foreign and not (self._warm_up.compiled and is_safe_to_discard(self._warm_up.reach(call).tensors)):
            return False
        return only_computes(capture.plan.trace) and all(tensor.is_floating_point() for tensor in call.tensors)

    def _watch(self, call: Call) -> Any:
        result = self._warm_up.call(call)
        if self._warm_up.cause:
            self._stay_eager(self._warm_up.cause)
        return result

    def capture_now(self, call: Call) -> None:
        self.capture = None
        for _ in range(_MOST_ATTEMPTS):
            attempt = Attempt(self._warm_up, self._policy, self._backend, call)
            try:
                self.capture = attempt.capture(self._target, self._refused)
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
                return self._captured(self.capture)
            break
        self._stay_eager(reason)

    def _note_refusal(self, attempt: Attempt) -> None:
        """The eager calls' plan is whole, so it is the one to show, unless it lacks what the capture met."""
        seen, expected = plan(attempt.recorder.trace, self._policy), self._warm_up.plan
        self._plan = seen if seen.refusal and not (expected and expected.refusal) else None

    def _captured(self, capture: CapturedCall) -> None:
        self.captures += 1
        self.phase, self._plan = "verifying", capture.plan
        self.notes += [note for note in capture.notes if note not in self.notes]
        for note in capture.program.capturers[0].notes:
            warn(note)
        if not capture.segments:
            self._stay_eager("it launches nothing on the GPU that a graph could hold")

    def _verify(self, call: Call) -> Any:
        assert self.capture
        verification = Verification(self.capture, self._warm_up, call)
        result = self._watch(call)
        assert self._warm_up.trace
        if self.capture is None:
            return result
        if mismatch := verification.mismatch(result, self._warm_up.trace):
            self._stay_eager(mismatch)
            return result
        if verification.left_out:
            self.notes.append(
                f"There was no room to copy {verification.left_out} tensors that no operator writes. If a kernel "
                "writes one past the dispatcher, that write was not verified, and was not undone."
            )
            warn(self.notes[-1])
        self._changed_state = verification.changed_state or changes_state(self.capture.plan.trace)
        self._discardable = self._is_discardable(call)
        self.phase = "racing" if self._policy.keep_faster else "graphed"
        return result

    def _race(self, call: Call) -> Any:
        """Real calls are timed, each way in turn, so that nothing has to be undone."""
        assert self._warm_up.device
        replays, eager = self._times_s
        replaying = len(replays) <= len(eager)
        synchronize(self._warm_up.device)
        started = perf_counter()
        result = self._replay(call) if replaying else self._target(*call.args, **call.kwargs)
        synchronize(self._warm_up.device)
        (replays if replaying else eager).append(perf_counter() - started)
        if len(eager) == _RACED_CALLS:
            replay_us, eager_us = (statistics.median(times) * 1e6 for times in self._times_s)
            self.phase, self._times_s = "graphed", ([], [])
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
        if (note := f"It was captured again because {culprit} moved.") not in self.notes:
            self.notes.append(note)
        self._warm_up = WarmUp(self._target, self._policy, self._backend, self._warm_up.mutated, self._warm_up.counted)
        self.capture, self.phase, self._warm_ups = None, "warming", FEWEST_WARM_UPS

    def _stay_eager(self, reason: str) -> None:
        self.capture, self.phase, self.reason = None, "eager", reason
        self._warm_up.release()
        name = getattr(self._target, "__name__", type(self._target).__name__)
        warn(f"{name} stays eager for ({self.text}): {reason}.")

    def report(self) -> records.Entry:
        graphs = len(self.capture.segments) if self.capture else 0
        pool_bytes = sum(each.pool_bytes() for each in self.capture.program.capturers) if self.capture else None
        counts = self.hits, self.replays, self.captures, graphs
        made = self._plan or self._warm_up.plan
        return records.Entry(self.text, self.phase, self.reason, *counts, pool_bytes, made, list(self.notes))
