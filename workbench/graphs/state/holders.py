"""Objects that keep their state, or the objects that they hold, out of their attributes."""

import array
import contextlib
import contextvars
import functools
import gc
import logging
import random
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any

import torch

from workbench.graphs.state.reach import MISSING, is_open, slots_in
from workbench.graphs.state.tensors import as_tensor

LRU_CACHE = type(functools.cache(int))
_LARGEST_ARRAY_BYTES = 1 << 24


def held_by(value: Any) -> list[Any]:
    kind = type(value)
    if kind is contextvars.ContextVar:
        return [_current(value)]
    if kind in (types.BuiltinMethodType, types.MethodWrapperType):
        return [] if isinstance(value.__self__, types.ModuleType) else [value.__self__]
    if issubclass(kind, weakref.ref):
        return [weakref.ref.__call__(value)]
    if kind in weakref.ProxyTypes:
        with contextlib.suppress(ReferenceError):
            return [value.__repr__.__self__]
        return []
    if kind in (staticmethod, classmethod, property, types.MappingProxyType, LRU_CACHE):
        return gc.get_referents(value)
    if hasattr(kind, "__cuda_array_interface__") and not issubclass(kind, torch.Tensor):
        return [as_tensor(value)]
    if not is_open(kind) or issubclass(kind, torch.Tensor | functools.partial):
        return [slot.now() for slot in slots_in(value, "") if slot.key != "grad"]
    return []


def state_of(value: Any) -> Callable[[], Any] | None:
    """A function that gives it, for an object that has one of its own."""
    kind = type(value)
    if kind is contextvars.ContextVar:
        return functools.partial(_current, value)
    if is_array(kind):
        return (lambda: (value.shape, value.tobytes())) if value.nbytes <= _LARGEST_ARRAY_BYTES else None
    if issubclass(kind, array.array | memoryview):
        return lambda: value.tobytes()
    if issubclass(kind, random.Random) and kind is not random.SystemRandom:
        return lambda: value.getstate()
    if issubclass(kind, threading.Event):
        return lambda: value.is_set()
    if issubclass(kind, logging.Logger):
        return lambda: (value.level, value.getEffectiveLevel(), value.disabled, value.manager.disable)
    if not kind.__module__.startswith("numpy.random"):
        return None
    bits = getattr(value, "bit_generator", None) or getattr(value, "_bit_generator", None)
    return None if bits is None else lambda: repr(bits.state)


def is_array(kind: type) -> bool:
    """NumPy's. CuPy's has the same name, and counts as a tensor."""
    return any(base.__name__ == "ndarray" and base.__module__ == "numpy" for base in kind.__mro__)


def _current(variable: contextvars.ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return MISSING
