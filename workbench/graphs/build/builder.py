"""Captures the call that a warm-up has recorded, and verifies the capture. Both happen in a trial."""

from collections.abc import Iterable

import torch

from workbench.graphs.build.attempt import Attempt, Branches, CapturedCall, Surround, Unwatched
from workbench.graphs.build.capture_recorder import Unsafe
from workbench.graphs.build.casting import Cleared
from workbench.graphs.build.context import Context
from workbench.graphs.build.trial import Trial
from workbench.graphs.build.undo import make_undo
from workbench.graphs.build.verification import Verification
from workbench.graphs.build.warm_up import WarmUp
from workbench.graphs.cuda.concealment import Concealment
from workbench.graphs.cuda.versions import untested
from workbench.graphs.errors import Refusal, first_line
from workbench.graphs.planning.planner import plan
from workbench.graphs.planning.purity import is_safe_to_discard
from workbench.graphs.replay.call import Call
from workbench.graphs.state.tensors import Storage
from workbench.records.plan import Plan

_MOST_ATTEMPTS = 8


class Builder:
    """Each method raises a `Refusal` if no graph can stand for the call."""

    def __init__(self, context: Context, warm_up: WarmUp) -> None:
        self._context, self._warm_up = context, warm_up
        self.refused_plan: Plan | None = None  # of a capture that met what the eager calls did not
        self._concealment: Concealment | None = Concealment()  # until a capture of the eager path has failed

    @property
    def _misled(self) -> bool:
        """Whether the model has been told that it is not captured, and so may have left a safer path."""
        return self._concealment is not None and self._concealment.was_asked

    def capture(self, trial: Trial, branches: Branches | None = None, audit: Surround | None = None) -> CapturedCall:
        try:
            return self._capture(trial, branches, audit)
        except Refusal:
            if branches or not self._misled:
                raise
        self._concealment = None
        trial.rewind()
        return self._capture(trial, branches, audit)

    def _capture(self, trial: Trial, branches: Branches | None, audit: Surround | None) -> CapturedCall:
        context, freed, watches = self._context, False, False
        for number in range(_MOST_ATTEMPTS):
            if number:
                trial.rewind()
            attempt = None
            try:
                attempt = Attempt(context, self._warm_up, trial, branches, audit)
                return attempt.capture(self._concealment, watches=watches)
            except Unwatched:
                reason, watches = "its captures take another path each time", True
                continue
            except Cleared as cleared:
                reason = str(cleared)
                continue
            except Unsafe as unsafe:
                reason = str(unsafe)
                if not (branches or self._misled):  # or the stream or the path may be at fault
                    context.refused[unsafe.name] = unsafe.message
                    self._warm_up.mark_refused(context.refused)
                    continue
            except Refusal as refusal:
                reason = str(refusal)
                if isinstance(refusal.__cause__, torch.OutOfMemoryError) and not freed:
                    freed = True
                    torch.cuda.empty_cache()  # which the allocator cannot do during a capture
                    continue
                if attempt and not branches:
                    self._note_refusal(attempt)
            except Exception as error:
                reason = f"the capture raised {first_line(error)}{untested(torch.__version__)}"
            break
        raise Refusal(reason)

    def verify(self, captured: CapturedCall, trial: Trial, result: object) -> Verification:
        """`result` is that of the trial's real call."""
        assert self._warm_up.trace
        verification = Verification(captured.program, trial, result)
        with trial.rewound():
            mismatch = verification.mismatch(captured.plan.trace, self._warm_up.trace)
        if mismatch:
            raise Refusal(mismatch + untested(torch.__version__))
        captured.noisy |= verification.noisy
        return verification

    def finish(self, captured: CapturedCall, trial: Trial, written: Iterable[Storage] = ()) -> None:
        """`written` is what a replay was seen to change."""
        program, versioned = captured.program, (tensor.untyped_storage() for tensor in self._warm_up.versioned)
        unseen = [*written, *versioned] if captured.foreign else []
        dependencies = captured.guard.dependencies
        program.undo = make_undo(program, captured.plan.trace, captured.state, unseen, dependencies, trial)

    def only_computes(self, captured: CapturedCall, call: Call) -> bool:
        """One verified replay is not proof enough: a kernel that adds zeros to the state seems to leave it alone."""
        program, warm_up = captured.program, self._warm_up
        if captured.plan.breaks or program.write_backs or program.outputs.published or program.versioned:
            return False
        if self._context.policy.borrow_outputs or program.inputs.learnable:  # the last result may be this argument
            return False
        if (
            program.pair
            or program.casts
            or (captured.foreign and (warm_up.may_assert or not warm_up.counts_its_writes))
        ):
            return False
        return is_safe_to_discard(captured.plan.trace) and all(tensor.is_floating_point() for tensor in call.tensors)

    def _note_refusal(self, attempt: Attempt) -> None:
        """The eager calls' plan is whole, so it is the one to show, unless it lacks what the capture met."""
        seen, expected = plan(attempt.recorder.trace, self._context.policy), self._warm_up.plan
        self.refused_plan = seen if seen.refusal and not (expected and expected.refusal) else None
