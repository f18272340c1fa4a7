"""`workbench plan`: the transform's regions for an experiment, with no tracer and no clocks."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from workbench.graphs import EagerWarning, Graphed
from workbench.graphs.build.preview import preview
from workbench.graphs.graphed import tune
from workbench.graphs.optrace.dispatch import Functions
from workbench.probe.environment import environment
from workbench.probe.loading import Builder
from workbench.probe.sites import describe_error
from workbench.probe.transforms import SETTLING_CALLS, policy_of
from workbench.records.config import Config
from workbench.records.errors import NoGpu, WorkbenchError
from workbench.records.events import Emit, Intent, Regions, Stage
from workbench.records.plan import Report

_GPU_ONLY = ("triton", "cutlass", "cupy", "cuda")


def plan_experiment(builder: Builder, config: Config, emit: Emit) -> None:
    on_gpu = torch.cuda.is_available()
    emit(Intent("experiment", "off"))
    emit(environment(on_gpu=on_gpu))
    emit(Stage("Planning" if on_gpu else "Planning on the CPU"))
    emit(Regions(_captured(builder, config) if on_gpu else _approximate(builder, config), approximate=not on_gpu))


def _captured(builder: Builder, config: Config) -> Report:
    workload = builder()
    fast = Graphed(workload.step, policy_of(config))
    with warnings.catch_warnings(action="ignore", category=EagerWarning):
        for _ in range(SETTLING_CALLS + 1):
            fast(*workload.inputs)
        tune(fast, tuple(workload.inputs))
    return fast.report()


def _approximate(builder: Builder, config: Config) -> Report:
    try:
        with _cpu_for_cuda():
            workload = builder()
            return preview(workload.step, tuple(workload.inputs), policy_of(config))
    except WorkbenchError:
        raise
    except Exception as error:
        if not any(name in str(error).lower() for name in _GPU_ONLY):
            raise
        raise NoGpu(f"This experiment can be planned only on a GPU: {describe_error(error)}.") from error


@contextlib.contextmanager
def _cpu_for_cuda() -> Iterator[None]:
    """What the experiment puts on the GPU stays on the CPU, and optimisers take it for a device that captures."""
    optimisers = [module for name, module in sys.modules.items() if name.startswith("torch.optim.")]
    with contextlib.ExitStack() as stack:
        for module in (each for each in optimisers if hasattr(each, "_get_capturable_supported_devices")):
            stack.enter_context(mock.patch.object(module, "_get_capturable_supported_devices", lambda **_: ["cpu"]))
        stack.enter_context(Functions(_on_cpu))
        yield


def _on_cpu(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if func is torch.Tensor.cuda:
        return args[0]
    if "device" in kwargs:
        kwargs = kwargs | {"device": _moved(kwargs["device"])}
    return func(*(map(_moved, args) if func is torch.Tensor.to else args), **kwargs)


def _moved(value: Any) -> Any:
    return torch.device("cpu") if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value
