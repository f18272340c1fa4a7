"""The order of the replay check. Further twins are built only when the first two leave a question open."""

import contextlib
import time
from collections.abc import Iterator

import torch

from workbench.analysis.agreement import MIN_STEPS, mismatches
from workbench.analysis.unvaried import SAMPLER, unvaried_numbers, unvaried_tensors
from workbench.graphs.state.compare import Tolerances
from workbench.probe.check import poison, survey
from workbench.probe.check.differences import against_reference, compare, moves, narrowest, tolerances
from workbench.probe.check.explain import Explainer
from workbench.probe.check.inputs import Shift
from workbench.probe.check.integers import valid_shifts
from workbench.probe.check.twins import History, Twin
from workbench.probe.check.values import gpu_failed
from workbench.probe.loading import Builder
from workbench.probe.modes import MODES, WARM_UPS, Prepared
from workbench.probe.sites import describe_error, first_line, print_error
from workbench.probe.tracing.observer import Observer
from workbench.records.config import Config
from workbench.records.errors import WorkbenchError
from workbench.records.events import Agreement, CaptureError, Difference, Gate, Limit, Stage
from workbench.records.tables import RangeKind

# Host state that moves may show late. That needs many steps, which a step with a cache of fixed size may not survive.
# So the check is made again over ever more, and what the shorter ones showed stands if a longer one cannot finish.
_LONGER = (24, 110, 1100)
_LONGER_BUDGET_S = 20.0
_LONGER_BYTES = 2 << 30


class _Stop(Exception):
    """The check can go no further, and has said why."""


class ReplayCheck:
    def __init__(self, builder: Builder, config: Config, observer: Observer) -> None:
        self._builder, self._config, self._observer, self._emit = builder, config, observer, observer.emit
        self._mode = MODES.get(config.graph)
        self._warm_ups = self._mode.warm_ups if self._mode else WARM_UPS
        self._stated: Tolerances = None
        self._of_reference: Tolerances = None
        self._build_s = 0.0
        self._poisoned: dict[str, torch.Tensor] = {}
        self._narrowest = ""
        self._differed = False
        self._shifts: list[Shift] = []

    def run(self) -> None:
        with contextlib.suppress(_Stop):
            eager = self._first_eager()
            reference = against_reference(eager, self._of_reference)
            if reference:
                self._emit(Agreement("reference", len(eager.steps), reference, self._narrowest))
            replay = self._first_replay(eager) if self._mode else None
            self._observer.finish()
            if replay is None:
                if _any(reference):
                    self._noise(eager)
            elif not self._judge(eager, replay, noisy=_any(reference)):
                self._go_longer(eager)

    def _twin(self) -> Twin:
        started = time.monotonic()
        twin = Twin(self._builder, self._config.seed)
        self._build_s, twin.inputs.shifts = time.monotonic() - started, self._shifts
        return twin

    def _first_twin(self) -> Twin:
        twin = self._twin()
        if not (self._mode and twin.inputs.unshuffled(twin.device)):
            return twin
        self._emit(Stage("Finding other valid integers"))
        with twin:
            self._shifts = valid_shifts(twin, self._observer)
        return self._twin()

    def _first_eager(self) -> History:
        self._emit(Stage("Building the eager twin"))
        with self._first_twin() as twin:
            self._stated, self._of_reference = tolerances(twin.workload), tolerances(twin.workload, of_reference=True)
            referenced = twin.workload.reference is not None
            self._emit(Stage("Stepping eagerly"))
            twin.warm_up(self._warm_ups, with_reference=referenced)
            compared = referenced or self._mode is not None
            timeline = self._observer, RangeKind.EAGER
            history = twin.run(
                MIN_STEPS if compared else 3, timeline=timeline, with_reference=referenced, fresh=compared
            )
            if history.error and not compared:
                raise history.error
            if compared:
                self._admit(twin, history)
            if self._mode and not history.error:
                with self._optional("Poisoning eager's outputs"):
                    self._poisoned = poison.after_poison(twin, MIN_STEPS)
            if not gpu_failed():
                self._narrowest = narrowest([twin.inputs.tensors, twin.find_state().tensors(), *history.steps[:1]])
        return history

    def _admit(self, twin: Twin, history: History) -> None:
        """Says so if eager's history is not fit to be compared with."""
        if history.error:
            print_error(history.error)
            problem = f"Eager rejected the fresh inputs of step {len(history.steps)}: {describe_error(history.error)}."
        elif not twin.inputs.varied:
            problem = "No input could be varied, so a graph that ignores its inputs would pass."
        elif not any(tensor.numel() for step in history.steps for tensor in step.values()) and not history.state:
            self._emit(Limit("The step gives nothing to compare. Return what it computes.", blocking=True))
            return
        elif sum(finite := _finite_steps(history)) < 2 or not any(finite[-3:]):
            problem = "All output turns NaN or infinite on fresh inputs, so any graph would pass."
        else:
            return self._note_unvaried(twin)
        self._emit(Limit(f"{problem} {SAMPLER}", blocking=True))
        if gpu_failed():
            raise _Stop

    def _note_unvaried(self, twin: Twin) -> None:
        inputs = twin.inputs
        if kept := [name for name, tensor in inputs.tensors.items() if tensor.numel() and name not in inputs.varied]:
            self._emit(unvaried_tensors(kept))
        if inputs.numbers and self._mode:
            self._emit(unvaried_numbers(inputs.numbers))

    def _first_replay(self, eager: History) -> History:
        assert self._mode
        self._emit(Stage("Building the graph's twin"))
        with self._twin() as twin:
            mode = self._mode(twin.workload, self._config)
            mode.unseen = self._observer.unseen
            mode.warm_up()
            start, errors = twin.checkpoint(), self._observer.capture_errors
            self._emit(Stage("Capturing"))
            try:
                with self._observer.one_step(twin.addresses), self._observer.span(RangeKind.CAPTURE, "capture"):
                    prepared = mode.prepare()
            except WorkbenchError:
                raise
            except Exception as error:
                self._capture_failed(error, reported=self._observer.capture_errors > errors)
                raise _Stop from error
            self._emit(Stage("Replaying on fresh inputs"))
            twin.call = prepared.call
            history = twin.run(len(eager.steps), start=start, timeline=(self._observer, RangeKind.REPLAY))
            if history.error:
                raise history.error
            self._emit(Agreement("replay", len(eager.steps), compare(eager, history, self._stated), self._narrowest))
            for event in mode.evidence():
                self._emit(event)
            if not mode.copies_inputs:  # or each call's outputs are new tensors, which no poison reaches
                self._poison(twin, history, prepared)
        return history

    def _capture_failed(self, error: Exception, *, reported: bool) -> None:
        if isinstance(error, torch.OutOfMemoryError):
            raise error
        print_error(error)
        if not reported:
            self._emit(CaptureError(first_line(error), self._observer.sites.of_error(error)))
        self._emit(Gate("torch-warning", False))
        self._observer.finish()
        self._emit(Stage("Listing the read-backs"))
        with self._optional("Listing the read-backs"), self._twin() as twin:
            twin.warm_up(self._warm_ups)
            for readback in survey.readbacks(twin, self._observer):
                self._emit(readback)

    def _poison(self, twin: Twin, history: History, prepared: Prepared) -> None:
        self._emit(Gate("torch-warning", not prepared.warned))
        if len(history.steps) < MIN_STEPS:
            return
        with self._optional("Poisoning the graph's outputs"):
            for unwritten in poison.unwritten(self._poisoned, poison.after_poison(twin, MIN_STEPS)):
                self._emit(unwritten)
            for gate in poison.gates(twin, history):
                self._emit(gate)

    def _judge(self, eager: History, replay: History, *, noisy: bool = False) -> bool:
        """Gathers what a difference calls for, and says whether it is a real one."""
        if gpu_failed():
            return True
        differences, steps = compare(eager, replay, self._stated), min(len(eager.steps), len(replay.steps))
        noise = self._noise(eager) if noisy or _any(differences) else None
        causes, self._differed = [], _any(differences)
        if self._differed:
            self._emit(Stage("Looking for host values that change"))
            with self._optional("Looking for host values that change"), self._twin() as twin:
                twin.warm_up(self._warm_ups)
                explainer = Explainer(twin, self._observer)
                causes = explainer.explain(steps)
                self._narrowest = explainer.narrowest
        agreement = Agreement("replay", steps, differences, self._narrowest)
        for event in (agreement, *causes):
            self._emit(event)
        return bool(causes or mismatches(agreement, noise, same_kernels=False))

    def _noise(self, eager: History) -> Agreement:
        self._emit(Stage("Measuring how far eager differs from itself"))
        again = self._eager(len(eager.steps))
        noise = Agreement("eager", min(len(eager.steps), len(again.steps)), compare(eager, again, self._stated))
        self._emit(noise)
        return noise

    def _eager(self, steps: int) -> History:
        with self._twin() as twin:
            twin.warm_up(self._warm_ups)
            return twin.run(steps)

    def _replay(self, steps: int) -> History:
        assert self._mode
        with self._twin() as twin:
            mode = self._mode(twin.workload, self._config)
            mode.warm_up()
            start, twin.call = twin.checkpoint(), mode.prepare().call
            return twin.run(steps, start=start)

    def _go_longer(self, first: History) -> None:
        if len(first.steps) < MIN_STEPS or not first.moving:
            return
        deadline, reached, step_s = time.monotonic() + _LONGER_BUDGET_S, MIN_STEPS, first.took_s / MIN_STEPS
        fitting = _LONGER_BYTES // max(1, sum(tensor.nbytes for tensor in first.steps[-1].values()))
        for wanted in _LONGER:
            steps = min(wanted, fitting, int(((deadline - time.monotonic()) / 2 - self._build_s) / step_s))
            if steps <= reached:
                break
            self._emit(Stage(f"Comparing over {steps:,} steps"))
            with self._optional(f"Comparing over {steps:,} steps"):
                eager = self._eager(steps)
                if eager.error and gpu_failed():
                    raise eager.error
                if self._judge(eager, self._replay(len(eager.steps))):
                    return
                reached, step_s = len(eager.steps), eager.took_s / len(eager.steps)
            if reached < steps:
                break
        moving = f"Host state changes from step to step ({', '.join(first.moving[:3])})"
        outcome = "The twins were compared over" if self._differed else "No effect showed in"
        self._emit(Limit(f"{moving}, and replay does not run that Python. {outcome} {reached:,} steps."))

    @contextlib.contextmanager
    def _optional(self, what: str) -> Iterator[None]:
        """A part whose failure leaves the evidence so far standing."""
        try:
            yield
        except Exception as error:
            print_error(error)
            self._emit(Limit(f"{what} did not finish: {describe_error(error)}."))


def _any(differences: list[Difference]) -> bool:
    return any(difference.errors for difference in differences)


def _finite_steps(history: History) -> list[bool]:
    """For each step on fresh inputs, whether some entry of some result is an ordinary number.

    Beside a result that is all NaN, one that never changes, such as a count of rows, shows nothing.
    """
    final = {name: now for name, (_, now) in history.state.items()}
    steps = [step or final for step in history.steps[1:]]
    constant = {name for step in history.steps[1:2] for name in step if not moves([s.get(name) for s in history.steps])}
    finite = [{name: _some_finite(tensor) for name, tensor in step.items() if tensor.numel()} for step in steps]
    return [
        any(ordinary and (name not in constant or all(step.values())) for name, ordinary in step.items())
        for step in finite
    ]


def _some_finite(tensor: torch.Tensor) -> bool:
    return bool((tensor.float() if tensor.element_size() == 1 else tensor).isfinite().any())
