"""The tensors and Python state that can be reached from a model: through modules, closures, globals and containers."""

import collections
import contextlib
import functools
import itertools
import os
import random
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from workbench.graphs.errors import PACKAGE
from workbench.graphs.state.code import declared_slots, holds_packages, names_in
from workbench.graphs.state.tensors import Storage, is_plain

MISSING: Any = object()
SCALARS = (bool, int, float, complex, str, bytes, type(None), torch.dtype, torch.device)
# Their insides are caches and handles, not the model's state.
_CLOSED: tuple[str, ...] = (
    "triton",
    "cutlass",
    "cuda",
    "cupy",
    "numpy",
    "logging",
    "threading",
    "concurrent",
    "queue",
    "asyncio",
)
_CLOSED += ("_pytest", "IPython", "multiprocessing", "unittest", "weakref", "_io")
_CLOSED_WITHIN = ("torch._", "torch.fx", "torch.cuda", "torch.distributed.", "workbench.graphs")
REGISTRIES = ("_parameters", "_buffers", "_modules")
_INSTALLED = (sysconfig.get_path("stdlib") + os.sep, os.path.dirname(torch.__file__) + os.sep)
_MOST_OBJECTS, _MOST_ITEMS = 200_000, 4096


@dataclass(slots=True, eq=False)
class Slot:
    """A place that holds a value: an item of `owner`, or an attribute."""

    owner: Any
    key: Any
    is_item: bool
    name: str
    value: Any = MISSING
    holder: int = 0  # the id of the object that it was found in

    def now(self) -> Any:
        try:
            return self.owner[self.key] if self.is_item else getattr(self.owner, self.key)
        except (LookupError, AttributeError, ValueError):
            return MISSING

    def put(self, value: Any) -> None:
        if self.is_item:
            self.owner[self.key] = value
        elif isinstance(self.owner, type | torch.Tensor):
            setattr(self.owner, self.key, value)
        else:
            object.__setattr__(self.owner, self.key, value)


class Reach:
    """One walk, breadth first, so that each tensor has its shortest name. It holds all that it found."""

    def __init__(self, roots: Iterable[tuple[str, Any]]) -> None:
        self.slots: list[Slot] = []
        self.objects: dict[int, Any] = {}
        self.tensors: dict[str, torch.Tensor] = {}
        self.names: dict[int, str] = {}  # by the id of a storage
        self.storages: dict[str, Storage] = {}
        queue = collections.deque(roots)
        self.roots = [id(value) for _, value in queue]
        while queue and len(self.objects) < _MOST_OBJECTS:
            name, value = queue.popleft()
            if id(value) in self.objects:
                continue
            self.objects[id(value)] = value
            self._note(name, value)
            for slot in _slots(value, name):
                slot.value, slot.holder = slot.now(), id(value)
                self.slots.append(slot)
                if slot.value is not MISSING and not isinstance(slot.value, SCALARS):
                    queue.append((slot.name, slot.value))

    def unchanged(self) -> bool:
        """Whether each slot still holds what it held. It is much quicker than a walk, but sees no new slot."""
        same_storage = (tensor.untyped_storage() is self.storages[name] for name, tensor in self.tensors.items())
        return all([slot.now() is slot.value for slot in self.slots]) and all(same_storage)  # noqa: C419

    def of_type(self, kind: Any) -> list[Any]:
        return [value for value in self.objects.values() if issubclass(type(value), kind)]

    def _note(self, name: str, value: Any) -> None:
        if not isinstance(value, torch.Tensor) and hasattr(type(value), "__cuda_array_interface__"):
            with contextlib.suppress(Exception):
                value = torch.as_tensor(value, device="cuda")
        if isinstance(value, torch.Tensor) and is_plain(value):
            while name in self.tensors:  # two closures may use one name
                name += "'"
            self.tensors[name], self.storages[name] = value, value.untyped_storage()
            self.names.setdefault(id(self.storages[name]), name)


def _slots(value: Any, name: str) -> Iterator[Slot]:
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        if value.requires_grad and value.is_leaf:
            yield Slot(value, "grad", False, f"{name}.grad")
        for inner in value.__tensor_flatten__()[0] if hasattr(kind, "__tensor_flatten__") else ():
            yield Slot(value, inner, False, f"{name}.{inner}")
    elif issubclass(kind, dict):
        for index, key in enumerate(itertools.islice(value, _MOST_ITEMS)):
            yield Slot(value, key, True, f"{name}[{key!r}]" if isinstance(key, str | int) else f"{name}[#{index}]")
    elif issubclass(kind, list | tuple | collections.deque):
        yield from (Slot(value, index, True, f"{name}[{index}]") for index in range(min(len(value), _MOST_ITEMS)))
    elif kind is types.FunctionType:
        yield from _inside_function(value, name)
    elif kind is types.MethodType:
        yield from (Slot(value, "__self__", False, "self"), Slot(value, "__func__", False, name))
    elif kind is property:
        yield Slot(value, "fget", False, name)
    elif kind is functools.partial:
        yield from (Slot(value, key, False, f"{name}.{key}") for key in ("func", "args", "keywords"))
    elif issubclass(kind, type | types.ModuleType):
        yield from _inside_namespace(value)
    else:
        yield from _inside_object(value, name)


def is_open(kind: type) -> bool:
    module = getattr(kind, "__module__", None) or ""
    closed = module.partition(".")[0] in _CLOSED or module.startswith(_CLOSED_WITHIN)
    return issubclass(kind, torch.nn.Module) or not (closed or issubclass(kind, random.Random))


def _inside_object(value: Any, name: str) -> Iterator[Slot]:
    own = getattr(value, "__dict__", None)
    own = own if isinstance(own, dict) else {}
    if not is_open(type(value)):
        if "__wrapped__" in own:
            yield Slot(own, "__wrapped__", True, name)
        return
    is_module = isinstance(value, torch.nn.Module)
    for key, item in list(own.items()):
        if is_module and key in REGISTRIES and isinstance(item, dict):
            yield from (Slot(item, entry, True, f"{name}.{entry}") for entry in item)
        elif not (is_module and key[0] == "_" and isinstance(item, dict | set) and not item):
            yield Slot(own, key, True, f"{name}.{key}")
    yield from (Slot(value, key, False, f"{name}.{key}") for key in declared_slots(type(value)))
    if _is_users_class(value.__class__):
        yield Slot(value, "__class__", False, type(value).__name__)


def _inside_namespace(value: Any) -> Iterator[Slot]:
    is_class = isinstance(value, type)
    if _is_users_class(value) if is_class else _is_users(vars(value).get("__file__") or _INSTALLED[0]):
        for key, item in list(vars(value).items()):
            if (not key.startswith("__") or key == "__call__") and not isinstance(item, classmethod):
                yield Slot(value if is_class else vars(value), key, not is_class, f"{value.__name__}.{key}")
        if is_class:
            yield Slot(value, "__bases__", False, f"{value.__name__}.__bases__")


def _inside_function(function: types.FunctionType, name: str) -> Iterator[Slot]:
    code = function.__code__
    if f"torch{os.sep}_dynamo" in code.co_filename:
        yield Slot(function, "__wrapped__", False, name)
        return
    for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        yield Slot(cell, "cell_contents", False, variable)
    if _is_users(code.co_filename):
        yield from (Slot(function, key, False, f"{name}.{key}") for key in ("__defaults__", "__kwdefaults__"))
        yield from (Slot(vars(function), key, True, f"{name}.{key}") for key in list(vars(function)))
        yield from (Slot(function.__globals__, key, True, key) for key in names_in(code) if key in function.__globals__)


@functools.cache
def _is_users(file: str) -> bool:
    """The globals of installed code lead everywhere. A tensor there is still found, by its use in every call."""
    if file.startswith((*_INSTALLED, "<frozen", PACKAGE)):
        return False
    return not any(map(holds_packages, Path(file).parents))


@functools.lru_cache(1024)
def _is_users_class(kind: type) -> bool:
    if not is_open(kind):
        return False
    files = [member.__code__.co_filename for member in vars(kind).values() if isinstance(member, types.FunctionType)]
    home = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return any(_is_users(file) for file in ([home] if home else files))
