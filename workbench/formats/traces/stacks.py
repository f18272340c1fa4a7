"""torch.profiler's Python calls (`with_stack=True`): which function of the user's made each CUDA call."""

import re
import sys

import numpy as np

from workbench.analysis.nesting import innermost
from workbench.analysis.steps.arrays import rows
from workbench.formats.traces.trace import Column, Trace
from workbench.records.events import Site

_FRAME = re.compile(r"(?P<file>[^<].{0,999}?)\((?P<line>\d{1,9})\): (?P<function>.*)")
_REPLAY = re.compile(r"<built-in method replay of |(.*/)?torch/cuda/graphs\.py\(\d+\): replay$")
_MODULE = "nn.Module: "
_PASSES_ON = re.compile(r"__torch_(function|dispatch)__|\w*wrapper\w*")  # every call goes through these
_INSTALLED = re.compile(r"(site|dist)-packages/|torchinductor_|/lib/python3")
# The profiler strips site-packages from paths, so a library is known only by its name.
_LIBRARIES = sys.stdlib_module_names | {
    *("torch", "torchvision", "torchaudio", "torchao", "functorch", "triton", "cutlass", "nvidia_cutlass_dsl", "cuda"),
    *("cupy", "numpy", "transformers", "diffusers", "accelerate", "deepspeed", "lightning", "pytorch_lightning"),
    *("thunder", "flash_attn", "flashinfer", "xformers", "apex", "transformer_engine", "einops", "tvm_ffi", "timm"),
    *("typing_extensions", "aiter", "peft", "torchrec", "fbgemm_gpu", "bitsandbytes", "tqdm"),
}


def is_replay(frame: str) -> bool:
    return bool(_REPLAY.match(frame))


def is_users(frame: str) -> bool:
    if not (match := _FRAME.fullmatch(frame)) or _PASSES_ON.fullmatch(match["function"]):
        return False
    file = match["file"].replace("\\", "/")
    return not _INSTALLED.search(file) and file.partition("/")[0].removesuffix(".py") not in _LIBRARIES


def is_module(frame: str) -> bool:
    return frame.startswith(_MODULE)


def place_calls(trace: Trace, threads: Column, times_ns: Column) -> list[Site]:
    """Fills in each call's module and site, from the stack of that thread at that time.

    The site is the innermost function of the user's, at its `def`, since no more is recorded.
    """
    _name_modules(trace, threads, times_ns)
    frames = rows(trace.frames, trace.by_name(trace.frames["name"], is_users))
    names = np.append(frames["name"], 0)[innermost(frames, threads, times_ns)]
    used = np.unique(np.append(names, 0))
    trace.calls["site"] = np.searchsorted(used, names)
    matches = (_FRAME.fullmatch(trace.names.texts[name]) for name in used[1:].tolist())
    return [Site(site, m["file"], int(m["line"]), m["function"]) for site, m in enumerate(matches, 1) if m]


def _name_modules(trace: Trace, threads: Column, times_ns: Column) -> None:
    """With the module that called it, since `Linear_17` alone says little."""
    modules = rows(trace.frames, trace.by_name(trace.frames["name"], is_module))
    if not len(modules):
        return
    names, own = np.append(modules["name"], 0).astype(np.int64), innermost(modules, threads, times_ns)
    parent = np.append(innermost(modules, modules["thread"], modules["start_ns"] - 1), -1)[own]
    pairs, which = np.unique(names[parent] << 32 | names[own], return_inverse=True)
    paths = ((trace.names.texts[name] for name in divmod(pair, 1 << 32) if name) for pair in pairs.tolist())
    indices = [trace.names.index("/".join(name.removeprefix(_MODULE) for name in path)) for path in paths]
    trace.calls["module"] = np.array(indices, np.int32)[which]
