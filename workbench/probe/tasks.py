"""An experiment or a calibration, in the traced child or in the one that CUPTI never touches."""

import contextlib
from collections.abc import Iterator

import torch

from workbench.probe.calibration import calibrate
from workbench.probe.check.check import ReplayCheck
from workbench.probe.check.values import gpu_failed
from workbench.probe.collector import build
from workbench.probe.environment import environment
from workbench.probe.loading import Builder
from workbench.probe.planning import plan_experiment
from workbench.probe.problems.choice import builder_for
from workbench.probe.sites import Sites
from workbench.probe.timing import time_experiment
from workbench.probe.tracing.observer import Observer
from workbench.probe.tracing.tracer import Tracer
from workbench.records.config import METHODS, Config
from workbench.records.errors import NoGpu
from workbench.records.events import CaptureError, Emit, Event, Intent, Stage, Untimed
from workbench.records.task import Task


def perform(task: Task, emit: Emit) -> None:
    if task.kind == "calibration":
        return _calibrate(task, emit)
    config = Config.model_validate(task.config)
    builder = builder_for(task.path, config.params, config.seed, emit)
    if task.kind == "plan":
        return plan_experiment(builder, config, emit)
    if task.role == "traced":
        return audit(builder, config, emit, task.path)
    methods = [method for method in config.methods if method != "cupti"]
    time_experiment(builder, config, methods, emit, uncapturable=task.uncapturable)


def audit(builder: Builder, config: Config, emit: Emit, entry: str) -> None:
    """The replay check, and then the cupti method if it is asked for."""
    emit(Intent("experiment", config.graph))
    emit(Stage("Starting"))
    uncapturable = False

    def noting(event: Event) -> None:
        nonlocal uncapturable
        uncapturable |= isinstance(event, CaptureError)
        emit(event)

    with observing(noting, Sites(emit, entry), needs_gpu=config.needs_gpu) as observer:
        ReplayCheck(builder, config, observer).run()
        observer.finish()
        if "cupti" in config.methods and gpu_failed():
            emit(Untimed(config.graph, "cupti", "the GPU failed during the check."))
        elif "cupti" in config.methods:
            time_experiment(builder, config, ["cupti"], emit, observer, uncapturable=uncapturable)
        elif {"event", "event-gated", "do_bench"} & set(config.methods) and not gpu_failed():
            # Only to hear of streams that events miss.
            time_experiment(builder, config, [], emit, observer, uncapturable=uncapturable)


def _calibrate(task: Task, emit: Emit) -> None:
    if task.role == "clocks":
        return calibrate([method for method in METHODS if method != "cupti"], emit)
    emit(Intent("calibration", "off"))
    with observing(emit, Sites(emit), needs_gpu=True) as tracer:
        tracer.finish()
        calibrate(["cupti"], emit, tracer)


@contextlib.contextmanager
def observing(
    emit: Emit, sites: Sites, *, needs_gpu: bool, watching: bool = False, verify: bool = False
) -> Iterator[Observer]:
    """A tracer wherever there can be one, since a step may hold a graph of its own."""
    if problem := _tracing_problem():
        if needs_gpu:
            raise NoGpu(f"{problem} Run `workbench doctor` to see what is missing.")
        emit(environment(on_gpu=False))
        yield Observer(emit, sites)
        return
    torch.cuda.init()
    emit(environment(on_gpu=True))
    with Tracer(emit, sites, watching=watching, verify=verify) as tracer:
        yield tracer


def _tracing_problem() -> str:
    if not torch.cuda.is_available():
        return f"torch {torch.__version__} sees no GPU."
    return build.problem() or ""
