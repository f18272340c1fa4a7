"""A KernelBench problem, built as its own harness does: one seed for each model, no gradients, and no `eval()`."""

import ast
import functools
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from workbench.catalogue.kernelbench import PRECISIONS, with_sizes
from workbench.probe.loading import Builder, importer, seed_all
from workbench.records.config import Value
from workbench.records.errors import BadInput
from workbench.records.workload import Workload

_FULL_TOLERANCE, _HALF_TOLERANCE = 1e-4, 1e-2  # KernelBench's, for both rtol and atol


def from_problem(path: str, tree: ast.Module, params: Mapping[str, Value], seed: int) -> Builder:
    sized, options = with_sizes(tree, params)
    load = importer(path, sized, seed)
    return lambda: _workload(load(), options, seed)


def _workload(module: ModuleType, options: Mapping[str, Value], seed: int) -> Workload:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    precision = PRECISIONS.get(str(options.get("precision")))
    place = functools.partial(_placed, device=device, dtype=getattr(torch, precision) if precision else None)
    challenger = hasattr(module, "ModelNew") and options.get("model") != "Model"
    step = _model(module, "ModelNew" if challenger else "Model", place, seed)
    reference = _model(module, "Model", place, seed) if challenger else None

    def sampler() -> list[Any]:
        return list(tree_map_only(torch.Tensor, place, _draw(_part(module, "get_inputs"), device)))

    seed_all(seed)
    inputs = sampler()
    if not challenger:
        return Workload(step, inputs, sampler=sampler)
    half = any(getattr(leaf, "dtype", None) in (torch.float16, torch.bfloat16) for leaf in tree_leaves(inputs))
    rtol, atol = (float(options.get(key, _HALF_TOLERANCE if half else _FULL_TOLERANCE)) for key in ("rtol", "atol"))
    return Workload(step, inputs, reference=reference, sampler=sampler, rtol=rtol, atol=atol)


def _model(module: ModuleType, name: str, place: Callable[[Any], Any], seed: int) -> Callable[..., Any]:
    """The same seed gives both models the same weights, if they make their layers in the same order."""
    seed_all(seed)
    arguments = tree_map_only(torch.Tensor, place, _part(module, "get_init_inputs")() or [])
    seed_all(seed)
    model = place(_part(module, name)(*arguments))

    def call(*inputs: Any) -> Any:
        with torch.no_grad():
            return model(*inputs)

    return call


def _draw(get_inputs: Callable[[], Any], device: torch.device) -> Any:
    """On the GPU where the problem allows it: many draw gigabytes, which takes a CPU seconds at every step."""
    try:
        with device:
            drawn = get_inputs()
    except (RuntimeError, TypeError):
        drawn = get_inputs()
    return drawn if isinstance(drawn, list | tuple) else [drawn]


def _placed(value: Any, device: torch.device, dtype: torch.dtype | None) -> Any:
    """KernelBench casts every input, integers too, and solutions are written for that. A module keeps its integers."""
    return value.to(device=device, dtype=dtype)


def _part(module: ModuleType, name: str) -> Any:
    if not callable(part := getattr(module, name, None)):
        raise BadInput(f"{module.__file__} has no {name}, which a KernelBench problem needs.")
    return part
