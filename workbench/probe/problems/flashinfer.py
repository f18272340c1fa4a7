"""A flashinfer-bench solution on one workload, with its definition's reference as the reference."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch.utils.dlpack import from_dlpack

from workbench.catalogue.flashinfer import TOLERANCE, SolutionSet, read_solution
from workbench.probe.check.inputs import fresh
from workbench.probe.loading import Builder, seed_all
from workbench.probe.problems.native import compiled
from workbench.probe.problems.sources import Package
from workbench.records.config import Value
from workbench.records.errors import BadInput
from workbench.records.events import Emit, Problem, Stage
from workbench.records.flashinfer import InputSpec, Solution, TensorSpec, WorkloadSpec
from workbench.records.workload import Workload

_Step = Callable[..., dict[str, Any]]
# How Python, pybind11 and TVM-FFI refuse too many arguments.
_ABOUT_ARGUMENTS = re.compile("positional argument|incompatible function arguments|number of arguments")


def from_solution(path: Path, params: Mapping[str, Value], seed: int, emit: Emit) -> Builder:
    found = read_solution(path)
    solution, definition, workload = found.solution, found.definition, found.workload(params)
    baseline = params.get("implementation") == "reference"
    emit(Problem(definition.name, "reference" if baseline else solution.name, msgspec.to_builtins(workload)))
    references = Package(definition.name, {"reference.py": definition.reference})
    load = None if baseline else _loader(solution, emit)
    rtol, atol = (float(params.get(key, TOLERANCE)) for key in ("rtol", "atol"))
    matching = {"rtol": rtol, "atol": atol, "matched_ratio": float(params.get("matched_ratio", found.matched_ratio))}

    def builder() -> Workload:
        seed_all(seed)
        data = _Data(found, workload)
        step = reference = data.returning(_entry(references.load, "reference.py::run"), strict=False)
        if load:
            styles: dict[bool | None, Callable[..., _Step]]
            styles = {True: data.passing, False: data.returning, None: data.in_either_style}
            step = styles[solution.spec.destination_passing_style](_entry(load, solution.spec.entry_point))
        seed_all(seed)
        inputs = data.examples()
        sampler = functools.partial(data.sample, inputs)
        return Workload(step, inputs, reference=None if baseline else reference, sampler=sampler, **matching)

    return builder


def _loader(solution: Solution, emit: Emit) -> Callable[[str], Any]:
    """From a file's name to its module. A library cannot be loaded afresh, so the twins share its static variables."""
    if not solution.is_native:
        return Package(solution.name, {source.path: source.content for source in solution.sources}).load
    emit(Stage("Compiling"))
    module = compiled(solution)
    return lambda _: module


def _entry(load: Callable[[str], Any], entry_point: str) -> Callable[..., Any]:
    file, _, name = entry_point.partition("::")
    function: Callable[..., Any] | None = getattr(load(file), name, None)
    if not callable(function):
        raise BadInput(f"{file} has no function named {name}.")
    return function


class _Data:
    """The tensors of one workload, in the definition's order."""

    def __init__(self, found: SolutionSet, workload: WorkloadSpec) -> None:
        self._definition, self._root, self._inputs = found.definition, found.root, workload.inputs
        constants = {name: axis.value for name, axis in found.definition.axes.items() if axis.value is not None}
        self._sizes = workload.axes | constants
        for_cpu = {target.lower() for target in found.solution.spec.target_hardware} == {"cpu"}
        self._device = torch.device("cuda" if torch.cuda.is_available() and not for_cpu else "cpu")

    def examples(self) -> list[Any]:
        return [self._example(name, self._inputs[name]) for name in self._definition.inputs]

    def sample(self, examples: list[Any]) -> list[Any]:
        """Saved tensors are page tables and offsets, and stay. Their floats vary only if nothing else can."""
        pairs = list(zip(self._definition.inputs, examples, strict=True))
        drawn = {
            name: self._random(name)
            for name, value in pairs
            if self._inputs[name].type == "random" and isinstance(value, torch.Tensor)
        }
        if not drawn:
            generator = torch.Generator(self._device).manual_seed(torch.initial_seed())
            floats = [(name, v) for name, v in pairs if isinstance(v, torch.Tensor) and v.is_floating_point()]
            drawn = {name: fresh(self._saved(name, self._inputs[name]), generator) for name, _ in floats}
        return [drawn.get(name, value) for name, value in pairs]

    def in_either_style(self, entry: Callable[..., Any]) -> _Step:
        """With no destination_passing_style, the first call settles it: does the entry point take destinations?"""
        outputs = self._destinations()
        settled: list[_Step] = []

        def settle(*inputs: Any) -> dict[str, Any]:
            try:
                with torch.no_grad():
                    result = entry(*inputs, *outputs.values())
            except Exception as error:
                settled.append(self.returning(entry))
                try:
                    return settled[0](*inputs)
                except Exception:
                    if isinstance(error, TypeError) and _ABOUT_ARGUMENTS.search(str(error)):
                        raise
                raise
            if _are_other_tensors(result, outputs):  # it takes *args, and reads the first few
                settled.append(self.returning(entry))
                return _named(result, list(outputs))
            settled.append(self.passing(entry, outputs))
            return outputs

        return lambda *inputs: (settled[0] if settled else settle)(*inputs)

    def passing(self, entry: Callable[..., Any], destinations: dict[str, torch.Tensor] | None = None) -> _Step:
        """The destinations are made once, as a server's are: a graph inside the solution keeps their addresses."""
        outputs = destinations or self._destinations()

        def step(*inputs: Any) -> dict[str, Any]:
            with torch.no_grad():
                entry(*inputs, *outputs.values())
            return outputs

        return step

    def returning(self, entry: Callable[..., Any], *, strict: bool = True) -> _Step:
        dtypes = {name: _dtype(spec) for name, spec in self._definition.outputs.items()}

        def step(*inputs: Any) -> dict[str, Any]:
            with torch.no_grad():
                outputs = _named(entry(*inputs), list(dtypes))
            for name, value in outputs.items() if strict else ():
                if isinstance(value, torch.Tensor) and value.dtype != dtypes[name]:
                    raise TypeError(f"the solution gave {value.dtype} for {name}, which is defined as {dtypes[name]}")
            return outputs

        return step

    def _destinations(self) -> dict[str, torch.Tensor]:
        return {
            name: torch.zeros(self._shape(spec), dtype=_dtype(spec), device=self._device)
            for name, spec in self._definition.outputs.items()
        }

    def _example(self, name: str, spec: InputSpec) -> Any:
        if spec.type == "scalar":
            return spec.value
        tensor = self._saved(name, spec) if spec.type == "safetensors" else self._random(name)
        return tensor.item() if self._definition.inputs[name].shape is None else tensor

    def _random(self, name: str) -> torch.Tensor:
        """In the ranges that flashinfer-bench draws from."""
        spec = self._definition.inputs[name]
        shape, dtype = self._shape(spec), _dtype(spec)
        if not dtype.is_floating_point:
            low, high = {torch.bool: (0, 2), torch.int8: (-128, 128)}.get(dtype, (-1024, 1024))
            return torch.randint(low, high, shape, device=self._device).to(dtype)
        values = torch.randn(shape, device=self._device)
        if self._definition.op_type == "sampling" and name == "probs":
            values = values.softmax(-1)
        return (values.clamp(-2, 2) if dtype.itemsize == 1 else values).to(dtype)

    def _saved(self, name: str, spec: InputSpec) -> torch.Tensor:
        from safetensors import SafetensorError, safe_open

        path, wanted = self._root / str(spec.path), self._definition.inputs[name]
        try:
            with safe_open(path, "pt") as file:
                tensor: torch.Tensor = file.get_tensor(str(spec.tensor_key))
        except (OSError, SafetensorError) as error:
            raise BadInput(f"The input {name} cannot be read from {path}: {error}.") from error
        if (list(tensor.shape), tensor.dtype) != (self._shape(wanted), _dtype(wanted)):
            raise BadInput(
                f"{path} holds {name} as {tensor.dtype} {list(tensor.shape)}, and the workload needs "
                f"{_dtype(wanted)} {self._shape(wanted)}."
            )
        return tensor.to(self._device, copy=True)

    def _shape(self, spec: TensorSpec) -> list[int]:
        return [self._sizes[axis] for axis in spec.shape or ()]


def _dtype(spec: TensorSpec) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, spec.dtype)
    return dtype


def _values(result: Any, names: list[str]) -> list[Any]:
    """TVM-FFI has containers and tensors of its own."""
    if isinstance(result, Mapping):
        values = [result[name] for name in names if name in result]
    else:
        values = list(result) if isinstance(result, Sequence) else [result]
    return [
        from_dlpack(value) if hasattr(value, "__dlpack__") and not isinstance(value, torch.Tensor) else value
        for value in values
    ]


def _are_other_tensors(result: Any, outputs: dict[str, torch.Tensor]) -> bool:
    """Whether a call gave results of its own, and wrote nothing to the destinations."""
    values = _values(result, list(outputs))
    are_tensors = len(values) == len(outputs) and all(isinstance(value, torch.Tensor) for value in values)
    taken = {output.data_ptr() for output in outputs.values()}
    return (
        are_tensors
        and not any(value.data_ptr() in taken for value in values)
        and not any(output.flatten().view(torch.uint8).any() for output in outputs.values())
    )


def _named(result: Any, names: list[str]) -> dict[str, Any]:
    values = _values(result, names)
    if len(values) != len(names) or any(value is None for value in values):
        raise TypeError(
            f"the entry point must return {', '.join(names)}, as it takes no destinations; got {result!r:.60}"
        )
    return dict(zip(names, values, strict=True))
