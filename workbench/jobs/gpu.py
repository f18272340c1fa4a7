"""Which GPU a child would get, and what stops it from running. It asks NVML, which opens no CUDA context."""

import functools
import importlib.util
import os
import re
from dataclasses import dataclass
from pathlib import Path

from workbench.probe.collector import build
from workbench.records.errors import NoGpu

INSTALL_HINT = "Install the GPU stack with `pip install -r requirements.txt`."
_STACK = {"torch": "torch", "cuda.bindings": "cuda-bindings"}


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    driver: str


def find_gpu() -> Gpu | None:
    found = _look(os.environ.get("CUDA_VISIBLE_DEVICES"))
    return found if isinstance(found, Gpu) else None


def gpu_problem(*, with_torch: bool = True) -> str | None:
    found = _look(os.environ.get("CUDA_VISIBLE_DEVICES"))
    if isinstance(found, str):
        return found
    if not with_torch:  # a watched program brings its own
        return build.problem()
    if missing := [package for module, package in _STACK.items() if not is_installed(module)]:
        return f"This machine has a GPU ({found.name}), but Python lacks {', '.join(missing)}. {INSTALL_HINT}"
    if _torch_lacks_cuda():
        return f"This machine has a GPU ({found.name}), but its torch was built without CUDA. {INSTALL_HINT}"
    return build.problem()


def require_gpu(*, with_torch: bool = True) -> None:
    if problem := gpu_problem(with_torch=with_torch):
        raise NoGpu(problem)


def is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False


def pick_visible(gpus: list[Gpu], visible: str | None) -> Gpu | None:
    """Device 0 under CUDA_VISIBLE_DEVICES: its first entry, an index or the start of a UUID."""
    first = "0" if visible is None else visible.split(",")[0].strip()
    if first.isdecimal():
        return gpus[int(first)] if int(first) < len(gpus) else None
    if first.startswith("MIG-") and gpus:
        return Gpu(first, f"a MIG slice of {gpus[0].name}", gpus[0].driver)
    return next((gpu for gpu in gpus if first.startswith("GPU-") and gpu.uuid.startswith(first)), None)


@functools.cache
def _look(visible: str | None) -> Gpu | str:
    """The GPU, or why there is none."""
    try:
        gpus = _list_gpus()
    except NoGpu as error:
        return str(error)
    if not gpus:
        return "The NVIDIA driver sees no GPU. Check `nvidia-smi`; in a container, pass the GPU in (--gpus all)."
    hidden = f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU. Unset it, or set it to one that `nvidia-smi -L` lists."
    return pick_visible(gpus, visible) or hidden


def _list_gpus() -> list[Gpu]:
    import pynvml

    try:
        pynvml.nvmlInit()
        try:
            driver = pynvml.nvmlSystemGetDriverVersion()
            handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
            return [Gpu(pynvml.nvmlDeviceGetUUID(each), pynvml.nvmlDeviceGetName(each), driver) for each in handles]
        finally:
            pynvml.nvmlShutdown()
    except pynvml.NVMLError as error:
        absent = error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        cause = "This machine has no NVIDIA GPU, or no driver for it" if absent else f"The GPU driver failed ({error})"
        raise NoGpu(f"{cause}. Use a machine where `nvidia-smi` lists a GPU.") from error


def _torch_lacks_cuda() -> bool:
    spec = importlib.util.find_spec("torch")
    try:
        version = Path((spec and spec.origin) or "torch").with_name("version.py").read_text()
    except OSError:
        return False
    return re.search(r"^cuda\b.*= None$", version, re.MULTILINE) is not None
