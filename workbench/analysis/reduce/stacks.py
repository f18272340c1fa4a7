"""A process's names and stacks, and the line of the user's own code behind each."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import NamedTuple, Protocol

from workbench.analysis.reduce import raw

_BENEATH_MODELS = ("torch/", "triton/", "cupy/", "workbench/")
_PROBE = "/workbench/probe/"
_CUDA = re.compile(r"(collector-\w+|libcuda|libcudart|libcupti)\.so")
_INTERPRETER = re.compile(r"(lib)?python|libffi")
_SYSTEM = re.compile(
    r"/(usr/)?lib(64)?/|/usr/(local/)?(include|cuda)|.*/(site|dist)-packages/|.*/cuda[^/]*/(bin|include|targets)/"
)
_BY_FILE = {"/cutlass/": "cute", "/triton/": "triton", "/triton_heuristics": "triton", "/cupy/": "cupy"}
_BY_SYMBOL = {"kernel_cutlass": "cute", "cupy_": "cupy", "_ZN2at": "torch"}
_BY_BINARY = {r"/cupy|cupy_backends": "cupy", r"libtorch|libc10|libcublas|libcudnn": "torch"}


class Frame(NamedTuple):
    file: str
    line: int
    function: str
    first_line: int = 0  # tells apart functions of one name

    @property
    def code(self) -> tuple[str, str, int]:
        return self.file, self.function, self.first_line


class Locator(Protocol):
    def owns(self, file: str) -> bool:
        """Whether it is the user's own source."""

    def site(self, frame: Frame) -> int:
        """The id of the line's `Site`."""

    def installed_as(self, file: str) -> str:
        """Its path from the folder that holds its package, or nothing."""

    def native(self, binary: str, offset: int) -> list[Frame]:
        """From the inside out, since functions are inlined."""


Stacked = raw.Call | raw.Allocation | raw.Free


class Stacks:
    """Stacks run from the inside out."""

    def __init__(self, locator: Locator) -> None:
        self._locator = locator
        self._texts = {0: ""}
        self._python: dict[int, list[Frame]] = {0: []}
        self._native: dict[int, list[tuple[str, int]]] = {0: []}
        self._sites: dict[tuple[int, int, int], int] = {}
        self._installed: dict[tuple[int, int], str] = {}

    def define(self, record: raw.Text | raw.PythonStack | raw.NativeStack) -> None:
        if isinstance(record, raw.Text):
            self._texts[record.id] = record.tail.decode("utf-8" if record.width == 1 else "utf-32-le", "replace")
        elif isinstance(record, raw.PythonStack):
            frames = raw.words(record.tail, 4)
            self._python[record.id] = [
                Frame(self.text(file), line, self.text(function), first) for file, line, function, first in frames
            ]
        else:
            self._native[record.id] = [(self.text(binary), offset) for binary, offset in raw.words(record.tail, 2)]

    def text(self, number: int) -> str:
        return self._texts.get(number, "")

    def python(self, stack: int) -> list[Frame]:
        return self._python.get(stack, [])

    def binaries(self, stack: int) -> list[str]:
        return [binary for binary, _ in self._native.get(stack, [])]

    def frames(self, record: Stacked) -> list[Frame]:
        """Of its own thread, and then of the thread that it works for. For a native program, the native ones."""
        others = self.python(record.other_python) if isinstance(record, raw.Call) else []
        return self.python(record.python) + others or self._native_frames(record.native)

    def owned(self, frames: Iterable[Frame]) -> list[Frame]:
        return [frame for frame in frames if frame.line and self._locator.owns(frame.file)]

    def site_of(self, frames: Iterable[Frame]) -> int:
        return next((self._locator.site(frame) for frame in self.owned(frames)), 0)

    def site(self, record: Stacked) -> int:
        key = record.python, record.native, getattr(record, "other_python", 0)
        if key not in self._sites:
            self._sites[key] = self.site_of(self.frames(record))
        return self._sites[key]

    def any_site(self, record: Stacked) -> int:
        """For a finding. A program that is all installed code, such as a server, has the line of its package."""
        if (site := self.site(record)) or not (frame := self._package_frame(self.frames(record))):
            return site
        return self._locator.site(frame)

    def extension_site(self, call: raw.Call) -> int:
        """The line of the user's own C++ or CUDA under a Python stack."""
        return self.site_of(self._native_frames(call.native)) if call.python else 0

    def installed_line(self, call: raw.Call) -> str:
        key = call.python, call.other_python
        if key not in self._installed:
            frame = self._package_frame(self.frames(call))
            self._installed[key] = self._describe(frame) if frame else ""
        return self._installed[key]

    def library_line(self, call: raw.Call) -> str:
        """Where installed code launches on the user's behalf."""
        frames = self.frames(call)
        inner = frames[: frames.index(own[0])] if (own := self.owned(frames)) else frames
        installed = [frame for frame in inner if frame.line and self._locator.installed_as(frame.file)]
        if frame := self._package_frame(installed) or next(iter(installed), None):
            return self._describe(frame)
        bare = (frame for frame in self._native_frames(call.native) if frame.function and not frame.line)
        return next((f"{frame.function} in {PurePath(frame.file).name}" for frame in bare if not own), "")

    def library(self, call: raw.Call) -> str:
        """Which library made the call, so that a fix can speak its language."""
        if not call.python and not call.other_python:
            return "native"
        for frame in self.python(call.python):
            if self._locator.owns(frame.file):
                break
            if known := next((name for part, name in _BY_FILE.items() if part in frame.file), None):
                return known
        if known := next(
            (name for start, name in _BY_SYMBOL.items() if self.text(call.symbol).startswith(start)), None
        ):
            return known
        caller = next((binary for binary in self.binaries(call.native) if not _CUDA.match(PurePath(binary).name)), "")
        if known := next((name for pattern, name in _BY_BINARY.items() if re.search(pattern, caller)), None):
            return known
        if any("/tvm_ffi/" in binary for binary in self.binaries(call.native)):
            return "tvm-ffi"
        is_binding = "cuda/bindings" in caller or _INTERPRETER.match(PurePath(caller).name)
        return "extension" if caller and not is_binding else "driver"

    def _describe(self, frame: Frame) -> str:
        return f"{self._locator.installed_as(frame.file)}:{frame.line}, in {frame.function}"

    def _package_frame(self, frames: Sequence[Frame]) -> Frame | None:
        """The innermost of a model's package or, for a model made of torch's own modules, the innermost `forward`."""
        layer = None
        for frame in frames:
            if _PROBE in frame.file and "/agent/" not in frame.file:  # which called the step
                break
            if frame.line and (file := self._locator.installed_as(frame.file)):
                if not file.startswith(_BENEATH_MODELS):
                    return frame
                layer = layer or (frame if frame.function == "forward" else None)
        return layer

    def _native_frames(self, stack: int) -> list[Frame]:
        frames: list[Frame] = []
        for binary, offset in self._native.get(stack, []):
            if _INTERPRETER.match(name := PurePath(binary).name):
                break
            if binary and not _CUDA.match(name) and not _SYSTEM.match(binary):
                frames += self._locator.native(binary, offset)
        # For <<<…>>> nvcc writes a stub, and a function that calls it, whose line is that of the kernel's definition.
        stubs = [at for at, frame in enumerate(frames) if _is_stub(frame)]
        frames = frames[stubs[-1] + 2 :] if stubs else frames
        return [
            frame
            for frame in frames
            if not _SYSTEM.match(frame.file) and (frame.line or not re.match(r"(__)?(lib)?cuda", frame.function))
        ]


def _is_stub(frame: Frame) -> bool:
    """addr2line may give an inlined stub the name of the function that it is in."""
    return "__device_stub_" in frame.function or frame.file.endswith(".cudafe1.stub.c")
