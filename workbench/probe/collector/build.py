"""Builds the collector at first use, with the system's C compiler and NVIDIA's headers, and caches it."""

import hashlib
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from workbench.files import make_private_folder
from workbench.records.errors import NoGpu

SOURCES = Path(__file__).parent
_FLAGS = ("-O2", "-std=gnu11", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-z,nodelete")
_WHEELS = {  # by a file that each has
    "include/cupti_activity.h": "nvidia-cuda-cupti",
    "include/cuda.h": "nvidia-cuda-runtime",
    "include/crt/host_defines.h": "nvidia-cuda-crt",
}
_CUPTI = ("lib/libcupti.so.13", "lib64/libcupti.so.13")


def compiler() -> list[str]:
    named = shlex.split(os.environ.get("CC", ""))
    choices = [named] if named else [["cc"], ["gcc"], ["clang"]]
    return next((choice for choice in choices if shutil.which(choice[0])), [])


def cupti_library() -> Path | None:
    return next(filter(None, map(_find, _CUPTI)), None)


def problem() -> str | None:
    """What is missing for a build, and how to get it."""
    missing = {wheel for file, wheel in _WHEELS.items() if not _find(file)}
    if missing := missing | (set() if cupti_library() else {"nvidia-cuda-cupti"}):
        wheels = " ".join(f"'{wheel}==13.0.*'" for wheel in sorted(missing))
        return f"The collector is built from NVIDIA's CUDA 13 headers. Install them with `pip install {wheels}`."
    if not compiler():
        return "The collector is built at first use, and needs a C compiler. Install gcc or clang, or set CC."
    return None


def built() -> Path:
    """The library for these sources and this CUPTI. Processes that build it at once each put a whole file in place."""
    if missing := problem():
        raise NoGpu(missing)
    digest = hashlib.sha256(repr((_FLAGS, platform.machine(), platform.libc_ver())).encode())
    for file in (*sorted(SOURCES.glob("*.[ch]")), _find("include/cupti_version.h")):
        digest.update(file.read_bytes() if file else b"")
    path = platformdirs.user_cache_path("workbench") / f"collector-{digest.hexdigest()[:16]}.so"
    if not path.exists():
        try:
            make_private_folder(path.parent)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                compile_to(Path(scratch, path.name)).replace(path)
        except OSError as error:
            advice = "Set XDG_CACHE_HOME to a folder that can be written."
            raise NoGpu(f"The collector could not be built in {path.parent}: {error.strerror}. {advice}") from error
    return path


def compile_to(path: Path, flags: Sequence[str] = ()) -> Path:
    sources = sorted(map(str, SOURCES.glob("*.c")))
    command = [*compiler(), *_FLAGS, *flags, *include_flags(), *sources, "-o", str(path), "-ldl", "-lpthread"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise NoGpu(f"The collector did not compile:\n{done.stderr.strip()[-2000:]}")
    return path


def include_flags() -> list[str]:
    folders = (root / "include" for file in _WHEELS if (root := _root_of(file)))
    return [f"-isystem{folder}" for folder in dict.fromkeys(folders)]


def _find(file: str) -> Path | None:
    root = _root_of(file)
    return root / file if root else None


def _root_of(file: str) -> Path | None:
    """NVIDIA's wheels, and else a CUDA toolkit."""
    wheels = importlib.util.find_spec("nvidia")
    roots = [Path(folder, "cu13") for folder in (wheels and wheels.submodule_search_locations) or ()]
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    return next((root for root in (*roots, toolkit, toolkit / "extras/CUPTI") if (root / file).exists()), None)
