"""The parts of flashinfer-bench's published schema that we read. Its own field names, and unknown ones are ignored."""

import re
from typing import Annotated, Literal

import msgspec

NOT_COMPILED = "The solution could not be built."  # begins the error of a run that flashinfer-bench calls COMPILE_ERROR
_Text = Annotated[str, msgspec.Meta(min_length=1)]
_PYBIND = re.compile(r"^\s*PYBIND11_MODULE\b", re.M)
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]


class Axis(msgspec.Struct):
    type: Literal["const", "var"] = "var"
    value: _Count | None = None


class TensorSpec(msgspec.Struct):
    shape: list[str] | None  # None: a Python scalar
    dtype: str


class Definition(msgspec.Struct):
    name: _Text
    axes: dict[str, Axis]
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec]
    reference: _Text
    op_type: str = ""
    description: str | None = None


class BuildSpec(msgspec.Struct):
    language: str
    entry_point: _Text
    target_hardware: list[str] = []
    destination_passing_style: bool | None = None  # true by default, though solutions older than the key return
    binding: str | None = None


class SourceFile(msgspec.Struct):
    path: _Text
    content: str


class Solution(msgspec.Struct):
    name: _Text
    definition: _Text
    spec: BuildSpec
    sources: list[SourceFile]
    description: str | None = None

    @property
    def is_native(self) -> bool:
        return self.spec.language in ("cuda", "cpp")

    @property
    def binding(self) -> str:
        """TVM-FFI by default. Solutions older than the key are torch extensions, which TVM-FFI could not build."""
        is_extension = any(_PYBIND.search(source.content) for source in self.sources)
        return self.spec.binding or ("torch" if is_extension else "tvm-ffi")


class InputSpec(msgspec.Struct, omit_defaults=True):
    type: Literal["random", "scalar", "safetensors"]
    value: bool | int | float | None = None
    path: str | None = None
    tensor_key: str | None = None


class WorkloadSpec(msgspec.Struct):
    uuid: _Text
    axes: dict[str, _Count]
    inputs: dict[str, InputSpec] = {}


class WorkloadLine(msgspec.Struct):
    definition: _Text
    workload: WorkloadSpec
