"""A C++ or CUDA solution, built as flashinfer-bench builds it: by torch's extension loader, or by TVM-FFI's."""

import contextlib
import ctypes
import importlib.util
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import filelock
import psutil
import torch

from workbench.catalogue.flashinfer import NATIVE_SUFFIXES
from workbench.files import make_private_folder
from workbench.probe.problems.sources import cached_sources
from workbench.records.errors import BadInput, WorkbenchError
from workbench.records.flashinfer import NOT_COMPILED, Solution

# Line tables for the host code, which name the line of a launch. A launch that ends its function would leave no frame.
_HOST_FLAGS = ["-g1", "-fno-optimize-sibling-calls"]
_NVCC_FLAGS = [f"-Xcompiler={flag}" for flag in _HOST_FLAGS]
_LIBRARIES = re.compile(r"lib(cuda|cublas|cublasLt|cudnn)\.so")
_NINJAS_OWN = re.compile(r"\[\d+/\d+\] |FAILED: |ninja(:| exited)|std(out|err):$|Error building extension ")
_LONGEST_ERROR_LINES = 40


def compiled(solution: Solution) -> Any:
    """The module that holds the entry point. ninja builds it only if the cache has no such build."""
    folder = cached_sources(solution.name, {source.path: source.content for source in solution.sources})
    files = [str(folder / source.path) for source in solution.sources if source.path.endswith(NATIVE_SUFFIXES)]
    with_cuda = solution.spec.language == "cuda" or any(file.endswith(".cu") for file in files)
    name = f"solution_{folder.name.rpartition('_')[2]}"
    versions = f"{solution.binding}-torch{torch.__version__}-{sys.implementation.cache_tag}"
    build = folder.parent.with_name("builds") / name / versions
    make_private_folder(build)
    with _tools(solution.binding, with_cuda), filelock.FileLock(build.with_name(f"{versions}.lock")):
        (build / "lock").unlink(missing_ok=True)  # torch's own outlives a cancelled build, and is waited for forever
        options = {
            "extra_cflags": _HOST_FLAGS,
            "extra_cuda_cflags": _NVCC_FLAGS,
            "extra_include_paths": [str(folder), *(_cuda_headers() if with_cuda else ())],
            "extra_ldflags": _link_flags() if with_cuda else [],
            "build_directory": str(build),
        }
        try:
            if solution.binding == "torch":
                return _with_torch(name, files, with_cuda, options)
            return _with_tvm_ffi(name, files, options)
        except (RuntimeError, ImportError, OSError) as error:
            print(error, file=sys.stderr)
            raise BadInput(f"{NOT_COMPILED}\n{diagnostics(str(error), folder)}") from None


def _with_torch(name: str, files: list[str], with_cuda: bool, options: dict[str, Any]) -> Any:
    from torch.utils import cpp_extension

    return cpp_extension.load(name, files, with_cuda=with_cuda, **options)


def _with_tvm_ffi(name: str, files: list[str], options: dict[str, Any]) -> Any:
    import tvm_ffi.cpp

    cuda = [file for file in files if file.endswith(".cu")]
    binary = tvm_ffi.cpp.build(name, cpp_files=[file for file in files if file not in cuda], cuda_files=cuda, **options)
    ctypes.CDLL(binary, os.RTLD_NOW)  # TVM-FFI binds lazily, so a missing symbol would kill the process at its call
    return tvm_ffi.load_module(binary)


def diagnostics(output: str, folder: Path) -> str:
    """The compiler's own words, without the commands that ninja echoes, and with the solution's names for its files."""
    lines, is_command = [], False
    for line in output.replace(f"{folder}/", "").splitlines():
        if not is_command and not _NINJAS_OWN.match(line):
            lines.append(line)
        is_command = line.startswith("FAILED: ")
    if len(lines) <= _LONGEST_ERROR_LINES:
        return "\n".join(lines).strip("\n")
    first = next((at for at, line in enumerate(lines) if re.search(r"\berror\b", line)), 0)
    return "\n".join([*lines[max(first - 3, 0) :][:_LONGEST_ERROR_LINES], "The run's log has all of the output."])


@contextlib.contextmanager
def _tools(binding: str, with_cuda: bool) -> Iterator[None]:
    """Both loaders look for ninja on PATH, where pip's is only once its environment has been activated."""
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), sysconfig.get_path("scripts")])
    compiler = os.environ.get("CXX", "c++").split()[0]
    needs = {
        "ninja (pip install ninja)": shutil.which("ninja", path=path),
        f"a C++ compiler ({compiler}, or set CXX)": shutil.which(compiler, path=path),
        "TVM-FFI (pip install apache-tvm-ffi)": binding == "torch" or importlib.util.find_spec("tvm_ffi"),
        "the CUDA toolkit's nvcc (on PATH, or set CUDA_HOME)": not with_cuda or (_toolkit() / "bin/nvcc").exists(),
        "a GPU (run `workbench doctor`)": not with_cuda or torch.cuda.is_available(),
    }
    if missing := [what for what, found in needs.items() if not found]:
        raise WorkbenchError(f"Building this solution needs {', and '.join(missing)}.")
    with mock.patch.dict(os.environ, PATH=path, CUDA_HOME=str(_toolkit())):
        yield


def _toolkit() -> Path:
    """Where both loaders look, but that the nvcc on PATH may be a link or a wrapper, with no toolkit round it."""
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        return Path(home)
    if (nvcc := shutil.which("nvcc")) and ((found := Path(nvcc).resolve().parents[1]) / "include/cuda.h").exists():
        return found
    return Path("/usr/local/cuda")


def _loaded_libraries() -> list[Path]:
    paths = (Path(mapping.path) for mapping in psutil.Process().memory_maps())
    return sorted(path for path in paths if _LIBRARIES.match(path.name))


def _cuda_headers() -> list[str]:
    """TVM-FFI gives a `.cpp` none, and cuDNN's are not in the toolkit."""
    cudnn = [path.parents[1] / "include" for path in _loaded_libraries() if "cudnn" in path.name]
    return [str(folder) for folder in (_toolkit() / "include", *cudnn) if folder.is_dir()]


def _link_flags() -> list[str]:
    """The driver, cuBLAS and cuDNN that torch has loaded, so that the process does not get a second copy of one."""
    loaded = ["-Wl,--push-state,--as-needed", *map(str, _loaded_libraries()), "-Wl,--pop-state"]
    return [*loaded, f"-Wl,-rpath,{_toolkit() / 'lib64'}"]  # for a runtime that is not torch's
