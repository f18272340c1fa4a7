"""A flashinfer-bench solution file, with the definition and the workloads that are found for it."""

import contextlib
import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import msgspec

from workbench.catalogue.params import Param
from workbench.catalogue.text import decode_text, read_bytes, suggestion
from workbench.records.config import Value
from workbench.records.errors import BadInput
from workbench.records.flashinfer import BuildSpec, Definition, InputSpec, Solution, WorkloadLine, WorkloadSpec

MAX_FILE_BYTES = 64 << 20
TOLERANCE = 1e-2  # flashinfer-bench's own default, for rtol and atol
DTYPES = ("float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int64", "int32", "int16", "int8", "bool")
LANGUAGES = ("python", "triton", "tilelang", "cuda", "cpp")
BINDINGS = ("tvm-ffi", "torch")
NATIVE_SUFFIXES = (".cu", ".cpp", ".cc", ".cxx", ".c")  # what is compiled
_T = TypeVar("_T", bound=msgspec.Struct)
_CHOICES = ("type", "dtype", "language", "binding")
_OPTIONS = ("workload", "implementation", "rtol", "atol", "matched_ratio")


@dataclass(frozen=True)
class SolutionSet:
    solution: Solution
    definition: Definition
    workloads: dict[str, WorkloadSpec]  # by uuid
    root: Path  # where paths in a workload start

    @property
    def params(self) -> list[Param]:
        uuids = tuple(self.workloads)
        return [
            *([Param("workload", str, uuids[0], uuids)] if uuids else []),
            *(
                Param(axis, int, None, required=not self._is_sized(axis))
                for axis in self._variable
                if axis not in _OPTIONS
            ),
            Param("implementation", str, "solution", ("solution", "reference")),
            Param("rtol", float, TOLERANCE),
            Param("atol", float, TOLERANCE),
            Param("matched_ratio", float, self.matched_ratio),
        ]

    @property
    def matched_ratio(self) -> float:
        """flashinfer-bench's default: rounding in a low-bit MoE sends a few tokens to other experts."""
        low_bit = "moe_fp8_block_scale" in self.definition.name or self.definition.op_type in ("moe", "lowbit")
        return 0.95 if low_bit else 1.0

    def _is_sized(self, axis: str) -> bool:
        return any(axis in workload.axes for workload in self.workloads.values())

    @property
    def _variable(self) -> list[str]:
        return [name for name, axis in self.definition.axes.items() if axis.value is None]

    def workload(self, params: Mapping[str, Value]) -> WorkloadSpec:
        """The chosen one. With an axis changed it is another workload, and so gets another id."""
        chosen = self.workloads.get(str(params.get("workload")), WorkloadSpec("custom", {}))
        given = {axis: int(params[axis]) for axis in self._variable if axis in params and axis not in _OPTIONS}
        axes = chosen.axes | given
        for axis in self._variable:
            if axes.get(axis, -1) < 0:
                raise BadInput(f"No workload gives the axis {axis} a size. Give it one: --set {axis}=N.")
        changes = [f"{axis}={size}" for axis, size in given.items() if size != chosen.axes.get(axis)]
        inputs = {name: chosen.inputs.get(name, InputSpec("random")) for name in self.definition.inputs}
        return WorkloadSpec(",".join([chosen.uuid, *changes]), axes, inputs)


def read_solution(path: Path) -> SolutionSet:
    """In a trace set, the rest is under its `definitions` and `workloads`. Anywhere else, it is beside the solution."""
    document = _parse(path, _text(path))
    if not isinstance(document, dict) or not document.keys() & {"spec", "sources"}:
        raise BadInput(
            f"{path}: it is not a flashinfer-bench solution, which has `spec` and `sources`. To open a trace, use "
            "`workbench import`."
        )
    solution = _convert(path, document, Solution)
    _check_keys(path, document["spec"], BuildSpec.__struct_fields__)
    _check_solution(path, solution)
    root = next((folder for folder in path.parents[:6] if (folder / "definitions").is_dir()), path.parent)
    definition = _find_definition(path, root, solution.definition)
    return SolutionSet(solution, definition, _find_workloads(path, root, definition), root)


def _check_keys(place: Path | str, document: Any, known: Collection[str]) -> None:
    """The schema grows, so a new key is let pass. One that is nearly a known key would silently get its default."""
    for key in document if isinstance(document, dict) else ():
        if key not in known and difflib.get_close_matches(key.lower(), set(known) - document.keys(), cutoff=0.8):
            raise BadInput(f"{place}: unknown key {key!r}. {suggestion(key, known)}")


def _check_solution(path: Path, solution: Solution) -> None:
    if (language := solution.spec.language) not in LANGUAGES:
        raise BadInput(f"{path}: unknown language {language!r}. {suggestion(language, LANGUAGES)}")
    if solution.is_native and solution.binding not in BINDINGS:
        raise BadInput(f"{path}: unknown binding {solution.binding!r}. {suggestion(solution.binding, BINDINGS)}")
    places = [PurePosixPath(source.path) for source in solution.sources]
    for place in places:
        if place.is_absolute() or ".." in place.parts or not place.parts or re.search(r"[\\\0]", str(place)):
            raise BadInput(f"{path}: the source path {str(place)!r} does not stay inside the solution's folder.")
        if places.count(place) > 1 or any(parent in places for parent in place.parents):
            raise BadInput(f"{path}: the source path {str(place)!r} clashes with another.")
    file, _, function = solution.spec.entry_point.partition("::")
    suffixes = NATIVE_SUFFIXES if solution.is_native else (".py",)
    if not function.isidentifier() or not file.endswith(suffixes) or PurePosixPath(file) not in places:
        raise BadInput(
            f"{path}: entry_point must be FILE::FUNCTION, with one of its {' or '.join(suffixes)} sources, not "
            f"{solution.spec.entry_point!r}. {suggestion(file, map(str, places))}"
        )


def _find_definition(path: Path, root: Path, name: str) -> Definition:
    seen = []
    for file in _candidates(path, root / "definitions", ".json", name):
        with _skipping(file, name):
            document = _parse(file, _text(file))
            if isinstance(document, dict) and "reference" in document:
                seen.append(str(document.get("name")))
        if name in seen:
            return _checked_definition(file, _convert(file, document, Definition))
    raise BadInput(
        f"{path}: its definition {name!r} is neither beside it nor under {root / 'definitions'}. "
        + suggestion(name, seen)
    )


def _checked_definition(file: Path, definition: Definition) -> Definition:
    for name in (name for name, axis in definition.axes.items() if axis.type == "const" and axis.value is None):
        raise BadInput(f"{file}: the constant axis {name} has no value.")
    for name, tensor in (definition.inputs | definition.outputs).items():
        if tensor.dtype not in DTYPES:
            raise BadInput(f"{file}: {name} cannot have the dtype {tensor.dtype}. {suggestion(tensor.dtype, DTYPES)}")
        for axis in set(tensor.shape or ()) - definition.axes.keys():
            raise BadInput(f"{file}: {name} has the unknown axis {axis!r}. {suggestion(axis, definition.axes)}")
    return definition


def _find_workloads(path: Path, root: Path, definition: Definition) -> dict[str, WorkloadSpec]:
    for file in _candidates(path, root / "workloads", ".jsonl", definition.name):
        with _skipping(file, definition.name):
            if found := {workload.uuid: workload for workload in _workloads_in(file, definition)}:
                return found
            if not _text(file).strip():
                raise BadInput(f"{file}: it holds no workloads. Add one, or delete the file and --set each axis.")
    return {}


def _workloads_in(file: Path, definition: Definition) -> Iterator[WorkloadSpec]:
    for number, text in enumerate(_text(file).split("\n"), 1):
        place = f"{file}:{number}"
        if text.strip() and (line := _convert(place, _parse(place, text), WorkloadLine)).definition == definition.name:
            for given, known in ((line.workload.axes, definition.axes), (line.workload.inputs, definition.inputs)):
                for key in given.keys() - known.keys():
                    raise BadInput(f"{place}: the definition has no {key!r}. {suggestion(key, known)}")
            for name, spec in line.workload.inputs.items():
                needed = {"scalar": ["value"], "safetensors": ["path", "tensor_key"]}.get(spec.type, [])
                if missing := [field for field in needed if getattr(spec, field) is None]:
                    raise BadInput(f"{place}: the {spec.type} input {name} has no {missing[0]}.")
            yield line.workload


def _candidates(solution: Path, folder: Path, suffix: str, name: str) -> list[Path]:
    """Those named after the definition first, so a large set is not read through."""
    files = [*sorted(solution.parent.glob(f"*{suffix}")), *sorted(folder.rglob(f"*{suffix}"))]
    return sorted((file for file in files if file != solution), key=lambda file: file.stem != name)


def _skipping(file: Path, name: str) -> contextlib.AbstractContextManager[None]:
    """A folder holds other people's files too. Damage matters in one whose name says that it is ours."""
    ours = file.stem in (name, "definition", "workload", "workloads")
    return contextlib.nullcontext() if ours else contextlib.suppress(BadInput)


def _text(path: Path) -> str:
    data = read_bytes(path, MAX_FILE_BYTES)
    try:
        return decode_text(data)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def _parse(place: Path | str, text: str) -> Any:
    try:
        return _lowered(msgspec.json.decode(text))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{place}: it is not valid JSON: {error if text.strip() else 'it is empty'}.") from None


def _lowered(value: Any) -> Any:
    """Choices in any letter case."""
    if not isinstance(value, dict):
        return value
    return {k: v.strip().lower() if k in _CHOICES and isinstance(v, str) else _lowered(v) for k, v in value.items()}


def _convert(place: Path | str, document: Any, kind: type[_T]) -> _T:
    _check_keys(place, document, kind.__struct_fields__)
    try:
        return msgspec.convert(document, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"{place}: it does not fit flashinfer-bench's schema: {error}.") from None
