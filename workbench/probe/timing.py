"""Times an experiment: its eager call against its graph, on one build, so that both use the same memory."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from workbench.analysis.timings import EAGER
from workbench.probe.check import survey
from workbench.probe.check.twins import Twin
from workbench.probe.check.values import gpu_failed, writable
from workbench.probe.clocks.bench import Bench, Subject
from workbench.probe.clocks.conditions import Monitor
from workbench.probe.loading import Builder
from workbench.probe.modes import MODES, WARM_UPS, Prepared
from workbench.probe.recheck import Rechecker
from workbench.probe.sites import describe_error, print_error
from workbench.records.config import METHODS, Config
from workbench.records.events import Costs, Emit, Stage, Untimed

_WITH_COPIES = ("wall", "wall-batch", "event")


def time_experiment(
    builder: Builder,
    config: Config,
    methods: Sequence[str],
    emit: Emit,
    tracer: Any = None,
    *,
    uncapturable: bool = False,
) -> None:
    """A call that raises ends the run. So does the capture, unless the check has already found it `uncapturable`."""
    emit(Stage("Building for timing"))
    with Twin(builder, config.seed) as twin:
        eager, calls = twin.call, {EAGER: twin.call}
        subjects, held = [Subject(EAGER, eager)], None
        if config.graph in MODES:
            held, graphed = _graph(twin, config, methods, emit, uncapturable)
            subjects += graphed
            calls |= {subject.mode: subject.call for subject in graphed[:1]}
        twin.warm_up(WARM_UPS)
        if torch.cuda.is_initialized():
            subjects.append(Subject(EAGER, functools.partial(torch.cuda._sleep, 0), "floor"))
        if tracer:
            for unjoined in survey.unjoined(eager, tracer):
                emit(unjoined)
        emit(Costs(flops=twin.workload.flops, bytes=twin.workload.bytes))
        rechecker = Rechecker(twin, calls)
        with tracer.unseen() if tracer else contextlib.nullcontext():
            time_subjects(subjects, methods, config, emit, tracer)
        if not gpu_failed():
            emit(Stage("Checking the outputs again"))
            for event in rechecker.after_timing():
                emit(event)
        del held


def time_subjects(subjects: list[Subject], methods: Sequence[str], config: Config, emit: Emit, tracer: Any) -> None:
    monitor = Monitor() if torch.cuda.is_initialized() else None
    bench = Bench(config.cache, config.budget_s, monitor.read if monitor else lambda: None, tracer)
    for method in (method for method in METHODS if method in methods):
        emit(Stage(f"Timing: {method}"))
        for event in bench.time(method, [subject for subject in subjects if _wanted(subject, method)]):
            emit(event)
    if monitor:
        emit(monitor.result())


def _wanted(subject: Subject, method: str) -> bool:
    """The parts that split a call up are taken by the wall clock."""
    return subject.part == "call" or method == "wall" or (subject.part == "with-copies" and method in _WITH_COPIES)


def _graph(
    twin: Twin, config: Config, methods: Sequence[str], emit: Emit, uncapturable: bool
) -> tuple[object, list[Subject]]:
    """The graph's subjects, and the tensors that it points to: eager calls between replays may rebind them."""
    mode = MODES[config.graph](twin.workload, config)
    try:
        mode.warm_up()
        held, reserved = twin.find_state().tensors(), torch.cuda.memory_reserved()
        prepared = mode.prepare()
    except Exception as error:
        if not uncapturable:
            raise
        print_error(error)
        for method in methods:
            emit(Untimed(config.graph, method, f"its capture raised {describe_error(error)}"))
        return None, []
    if "cupti" not in methods or len(config.methods) == 1:  # tracing would slow the capture down
        emit(Costs(prepared.capture_us, max(0, torch.cuda.memory_reserved() - reserved)))
    subjects = [Subject(config.graph, prepared.call)]
    if not mode.copies_inputs:
        subjects.append(Subject(config.graph, _with_copies(twin, prepared.call), "with-copies"))
    if prepared.graph is not None:
        subjects.append(Subject(config.graph, _bare_launch(prepared), "bare"))
    return held, subjects


def _with_copies(twin: Twin, call: Callable[[], object]) -> Callable[[], object]:
    """Real inputs arrive in other tensors, and must be copied to where the graph reads them."""
    targets = [writable(tensor) for tensor in twin.inputs.tensors.values() if not tensor.is_inference()]
    pairs = [(target.copy_, target.clone()) for target in targets]

    def with_copies() -> object:
        for copy, source in pairs:
            copy(source)
        return call()

    return with_copies


def _bare_launch(prepared: Prepared) -> Callable[[], object]:
    from cuda.bindings import driver

    assert prepared.graph
    executable = driver.CUgraphExec(prepared.graph.raw_cuda_graph_exec())
    return functools.partial(driver.cuGraphLaunch, executable, driver.CUstream(torch.cuda.current_stream().cuda_stream))
