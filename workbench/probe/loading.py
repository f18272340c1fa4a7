"""From an experiment's file to a workload, afresh each time."""

import ast
import inspect
import random
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from workbench.records.errors import BadInput
from workbench.records.workload import Workload

Builder = Callable[[], Workload]


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def from_function(build: Callable[..., Any], params: Mapping[str, Any], seed: int) -> Builder:
    def builder() -> Workload:
        seed_all(seed)
        return as_workload(build(**params), getattr(build, "__name__", "build"))

    try:
        inspect.signature(build).bind(**params)
    except TypeError as error:
        raise BadInput(f"{getattr(build, '__name__', 'build')}() cannot take these parameters: {error}.") from error
    return builder


def from_file(path: str, params: Mapping[str, Any], seed: int) -> Builder:
    load = importer(path, Path(path).read_bytes(), seed)

    def builder() -> Workload:
        if not callable(build := getattr(load(), "build", None)):
            raise BadInput(f"{path} has no function named build.")
        seed_all(seed)  # the first import of a library may have drawn numbers
        return as_workload(build(**params), f"{path}: build")

    return builder


def importer(path: str, source: bytes | ast.Module, seed: int) -> Callable[[], types.ModuleType]:
    """Each call imports the file again, and the user's modules beside it, so that no state passes between twins."""
    file, before = Path(path), set(sys.modules)
    sys.path.insert(0, str(file.parent))

    def load() -> types.ModuleType:
        for name in set(sys.modules) - before:
            if _lies_beside(name, file.parent):
                del sys.modules[name]
        module = sys.modules["__experiment__"] = types.ModuleType("__experiment__")
        module.__file__ = path
        seed_all(seed)
        exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
        return module

    return load


def _lies_beside(name: str, folder: Path) -> bool:
    """Python source that was imported through the experiment's folder. An extension cannot be loaded twice."""
    file = getattr(sys.modules[name], "__dict__", {}).get("__file__") or ""
    top = folder / name.partition(".")[0]
    return file.endswith(".py") and (file == f"{top}.py" or file.startswith(f"{top}/")) and top.name != "workbench"


def of_call(self: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Workload:
    """Keywords are the last input, as a dict. Findings name the callable's state after its variable here, `self`."""
    inputs = tuple(map(_cut_from_autograd, args))
    if not kwargs:
        return Workload(self, inputs)
    keywords = {key: _cut_from_autograd(value) for key, value in kwargs.items()}
    return Workload(lambda *given: self(*given[:-1], **given[-1]), (*inputs, keywords))


def _cut_from_autograd(value: Any) -> Any:
    """A backward in the step must not run on into the graph that made its input."""
    return value.detach().requires_grad_() if isinstance(value, torch.Tensor) and value.grad_fn else value


def is_workload(built: Any) -> bool:
    is_pair = isinstance(built, tuple | list) and len(built) == 2
    return callable(built[0] if is_pair else built.step if isinstance(built, Workload) else None)


def as_workload(built: Any, origin: str) -> Workload:
    if not is_workload(built):
        raise BadInput(f"{origin}() must return (step, inputs) or a Workload, with a callable step; got {built!r:.80}.")
    return with_input_tuple(built if isinstance(built, Workload) else Workload(*built), origin)


def with_input_tuple(built: Workload, origin: str) -> Workload:
    if isinstance(built.inputs, torch.Tensor):
        return Workload(**{**vars(built), "inputs": (built.inputs,)})
    if not isinstance(built.inputs, tuple | list):
        raise BadInput(f"{origin}() must give the inputs as a tuple, not as {type(built.inputs).__name__}.")
    return built
