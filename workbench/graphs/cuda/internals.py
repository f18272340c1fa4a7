"""Private parts of torch that the host checks use. None needs a GPU, and none imports the compiler."""

import contextlib
import functools
import operator
import re
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _disable_current_modes

from workbench.graphs.errors import Refusal

_C: Any = torch._C
_F = TypeVar("_F", bound=Callable[..., Any])
_SETTINGS = (
    "_get_cudnn_enabled",
    "_get_cudnn_benchmark",
    "_get_cudnn_deterministic",
    "_get_deterministic_algorithms",
    "_get_cublas_allow_fp16_reduced_precision_reduction",
    "_get_cublas_allow_bf16_reduced_precision_reduction",
    "_get_cublas_allow_fp16_accumulation",
    "_get_flash_sdp_enabled",
    "_get_mem_efficient_sdp_enabled",
    "_get_math_sdp_enabled",
    "_get_cudnn_sdp_enabled",
    "_get_sdp_priority_order",
    "get_default_dtype",
    "is_anomaly_enabled",
)
_PRECISIONS = (("cuda", "matmul"), ("cuda", "conv"), ("cuda", "rnn"))
_LAZY_VIEWS = (_C.DispatchKey.Conjugate, _C.DispatchKey.Negative)
_settings_seen: list[list[Any]] = []


@functools.cache
def _getters() -> tuple[Callable[[], Any], ...]:
    precisions = (functools.partial(_C._get_fp32_precision_getter, *each) for each in _PRECISIONS)
    autocast = (functools.partial(torch.get_autocast_dtype, each) for each in ("cuda", "cpu"))
    return *(getattr(_C, name) for name in _SETTINGS if hasattr(_C, name)), *precisions, *autocast, _stance


def _stance() -> str:
    """That of `torch.compiler.set_stance`."""
    return getattr(getattr(sys.modules.get("torch._dynamo.eval_frame"), "_stance", None), "stance", "default")


def kernel_settings() -> list[Any]:
    """What chooses an operator's kernel or precision, and is out of the tracer's sight. Equal settings are one list."""
    if (now := list(map(operator.call, _getters()))) not in _settings_seen:
        _settings_seen.append(now)
    return _settings_seen[_settings_seen.index(now)]


def any_mode_is_on() -> bool:
    return bool(_C._len_torch_function_stack() or _C._len_torch_dispatch_stack())


def default_device() -> Any:
    """That of `torch.set_default_device`, or None. Raises a `Refusal` under any other mode."""
    if not any_mode_is_on():
        return None
    modes = [_C._get_function_stack_at(at) for at in range(_C._len_torch_function_stack())]
    modes += [_C._get_dispatch_stack_at(at) for at in range(_C._len_torch_dispatch_stack())]
    for mode in modes:
        if type(mode).__name__ != "DeviceContext":
            raise Refusal(f"the mode {type(mode).__name__} is on, and would not see the operators of a replay")
    return tuple(mode.device for mode in modes)


def has_host_lengths(frame: types.FrameType) -> bool:
    """Of a call of `ctc_loss`. Under any dispatch mode it takes a path that wants its lengths on the GPU."""
    lengths = (frame.f_locals[name] for name in ("input_lengths", "target_lengths"))
    return any(isinstance(each, torch.Tensor) and each.is_cpu for each in lengths)


def without_modes(frame: types.FrameType) -> Callable[..., Any]:
    """Switches dispatch modes off. Gives a trace function for the frame, which switches them on as it returns."""
    stack, frame.f_trace_lines = contextlib.ExitStack(), False
    stack.enter_context(_disable_current_modes())

    def on_event(_frame: types.FrameType, event: str, _argument: Any) -> Any:
        if event == "return":
            stack.close()
        return on_event

    hide_from_compiler(on_event)
    return on_event


def resolve_lazy_views() -> None:
    """In a dispatch mode. Or a kernel that conjugates a tensor for another, as `pinv` does, would be ignored."""
    for key in _LAZY_VIEWS:
        _C._dispatch_tls_set_dispatch_key_excluded(key, False)


def autograd_obstacle() -> str:
    """What is on round the call that a replay would pass by, or nothing."""
    if forward_ad._current_level >= 0:
        return "forward-mode gradients are on, and a replay carries no tangents"
    if _C._are_functorch_transforms_active():
        return "a transform of torch.func is on, and would not see the operators of a replay"
    if _C._get_tracing_state():
        return "torch.jit.trace is on, and would not see the operators of a replay"
    if torch.is_grad_enabled() and _C._autograd._top_saved_tensors_default_hooks(True):
        return "hooks for saved tensors are on, as under checkpointing, and would not see what a replay saves"
    return ""


@functools.cache
def dict_version() -> Callable[[Any], object]:
    """A function whose result changes whenever a dict does. Without torch's, it changes at each call."""
    version = getattr(_C._dynamo.guards, "dict_version", None)
    holder: Any = type("Holder", (), {})()
    seen = set()
    for count in range(64 if version else 0):  # often enough for the interpreter to specialise the assignment
        holder.count = count
        seen.add(version(vars(holder)))  # type: ignore[misc]
    return version if version and len(seen) == 64 else lambda _: object()


def hide_from_compiler(function: Callable[..., Any]) -> None:
    """Inside `torch.compile`, any Python that runs is compiled, unless it and all that it calls are marked so."""
    frames = _C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def outside_compiled_code(function: _F) -> _F:
    """As `torch.compiler.disable`, which would import the compiler and slow each call: a graph breaks at it."""
    vars(function)["_torchdynamo_disable"] = True
    if hasattr(_C._dynamo.eval_frame, "_FrameExecStrategy"):  # or this torch is too old, as the first call says
        hide_from_compiler(function)
    return function


def compiled_code_may_assert(sources: list[str]) -> bool:
    """Of the modules that Inductor wrote. It checks each index that comes from data, unless it is told not to."""
    config = getattr(sys.modules.get("torch._inductor.config"), "assert_indirect_indexing", True)
    return not (sources and all(sources) and config) or any(
        re.search("device_assert|user_autotune", s) for s in sources
    )
