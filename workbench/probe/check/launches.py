"""One step's launches with the host values in them: operators from a dispatch mode, all else from the driver."""

import struct
import sys
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from workbench.graphs.state.tensors import as_tensor
from workbench.probe.check.values import host_value
from workbench.probe.sites import Sites
from workbench.probe.tracing.listening import Call
from workbench.records.tables import CallKind

_NO_WORK = ("empty", "new_empty", "detach", "lift_fresh", "_unsafe_view", "record_stream", "is_", "sym_", "resize_")
_LOWEST_ADDRESS, _HIGHEST_ADDRESS = 1 << 40, 1 << 48
_LONGEST_STRUCT = 256


@dataclass(frozen=True)
class Shape:
    sizes: tuple[int, ...]
    made: bool = field(compare=False)  # a whole temporary, which has its shape from an earlier operator

    def __repr__(self) -> str:
        return repr(tuple(self.sizes))


@dataclass(frozen=True)
class Launch:
    site: int
    operation: str
    # Kind and value. Raw arguments are bytes, and a word out of a struct, which may be padding, has the kind "word".
    features: tuple[tuple[str, Any], ...]
    variables: dict[str, Any]  # host values in the user's frame


class LaunchLog(TorchDispatchMode):
    """`known` is the memory that outlives a step. Addresses elsewhere are temporaries, which change harmlessly."""

    supports_higher_order_operators = True

    def __init__(self, sites: Sites, known: dict[str, torch.Tensor], device: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._sites, self._device, self._known = sites, device, known
        self._spans = [
            (t.untyped_storage().data_ptr(), t.untyped_storage().nbytes(), name) for name, t in known.items()
        ]
        self._starts = {start: name for start, _, name in reversed(self._spans)}
        self._owner, self._depth = threading.get_ident(), 0
        self.launches: list[Launch] = []
        self.used: dict[int, int] = {}  # the first site to use each known storage, by its address
        self.types: set[torch.dtype] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else the first operator imports the compiler

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        arguments, name = tree_leaves((args, kwargs or {})), func.__name__.partition(".")[0]
        # The launches of torch's own operators hold padding and random offsets, so their arguments are read here.
        own = getattr(func, "namespace", "") in ("aten", "prims")
        idle = getattr(func, "is_view", False) or name.startswith(_NO_WORK)
        frame, site = self._frame()
        features = () if idle else tuple(feature for value in arguments for feature in self._features(value, site))
        self._depth += own
        try:
            result = func(*args, **(kwargs or {}))
        finally:
            self._depth -= own
        touched = [value for value in (*arguments, *tree_leaves(result)) if isinstance(value, torch.Tensor)]
        if not idle and any(tensor.device.type == self._device for tensor in touched):
            self.types.update(tensor.dtype for tensor in touched if tensor.is_floating_point())
            self.launches.append(Launch(site, name, features, _variables(frame)))
        return result

    def hear(self, call: Call) -> None:
        if self._depth or call.kind not in (CallKind.LAUNCH, CallKind.COPY, CallKind.MEMSET):
            return
        features: list[tuple[str, Any]] = [("grid", call.grid[:3]), ("grid", call.grid[3:])] if call.symbol else []
        for value in call.values:
            words = [value] if len(value) <= 8 else [value[at : at + 8] for at in range(0, len(value), 8)]
            for raw in words[: _LONGEST_STRUCT // 8]:
                number = int.from_bytes(raw, "little")
                if _LOWEST_ADDRESS <= number < _HIGHEST_ADDRESS:
                    features.append(("address", self._place(number, call.site)))
                else:
                    features.append(("scalar" if len(words) == 1 else "word", raw))
        frame = next(self._sites.frames(call.frame), None)
        self.launches.append(Launch(call.site, call.symbol or call.function, tuple(features), _variables(frame)))

    def _frame(self) -> tuple[FrameType | None, int]:
        frame = next(self._sites.frames(sys._getframe()), None)
        frame = frame or next(self._sites.frames(sys._current_frames().get(self._owner)), None)
        return frame, self._sites.of_frame(frame)

    def _features(self, value: Any, site: int) -> Iterator[tuple[str, Any]]:
        if not isinstance(value, torch.Tensor):
            yield "scalar", value if isinstance(value, int | float | complex | str) else None
        elif (tensor := as_tensor(value)) is None:
            pass
        elif tensor.device.type != self._device:
            yield "cpu-tensor", host_value(tensor)
        else:
            start = tensor.untyped_storage().data_ptr()
            self.used.setdefault(start, site)
            whole = start not in self._starts and tensor.nbytes == tensor.untyped_storage().nbytes()
            yield "shape", Shape(tensor.shape, whole)
            yield "address", (self._starts.get(start, ""), tensor.storage_offset() * tensor.element_size())

    def _place(self, address: int, site: int) -> tuple[str, int]:
        for start, size, name in self._spans:
            if start <= address < start + size:
                self.used.setdefault(start, site)
                return name, address - start
        return "", 0


def _variables(frame: FrameType | None) -> dict[str, Any]:
    if frame is None:
        return {}
    names = {name: frame.f_globals[name] for name in frame.f_code.co_names if name in frame.f_globals} | dict(
        frame.f_locals
    )
    attributes = getattr(names.get("self"), "__dict__", {})
    names |= {f"self.{name}": value for name, value in attributes.items() if name in frame.f_code.co_names}
    small = {
        name: value for name, value in names.items() if not isinstance(value, torch.Tensor) or value.numel() <= 4096
    }
    return {name: known for name, value in small.items() if (known := host_value(value)) is not None}


def readings(raw: bytes) -> list[float]:
    """What the bytes of an argument may mean, the likeliest first."""
    whole = int.from_bytes(raw, "little", signed=True)
    if len(raw) not in (4, 8):
        return [whole]
    (real,) = struct.unpack("f" if len(raw) == 4 else "d", raw)
    return [real, whole] if 1e-6 < abs(real) < 1e6 else [whole, real]
