"""The tensors and host values that can be reached from a step or from its result, under names that a person knows."""

import collections
import functools
import inspect
import io
import itertools
import operator
import random
import sys
import threading
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from workbench.graphs.state.code import declared_slots, names_in
from workbench.probe.sites import is_users

Fetch = Callable[[], Any]
_Child = tuple[str, Callable[[Any], Any]]  # how its name goes on (or, with a leading space, its whole name), and getter

SCALARS = (bool, int, float, complex, str, bytes, np.generic, type(None))
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
# Their insides are caches and handles, not the step's state.
_CLOSED = (
    "triton",
    "cutlass",
    "cuda",
    "cupy",
    "logging",
    "threading",
    "_thread",
    "concurrent",
    "queue",
    "_pytest",
    "IPython",
)
_CLOSED_TORCH = ("torch._", "torch.fx", "torch.cuda", "torch.distributed", "workbench.")
_MOST_OBJECTS, _MOST_ITEMS = 100_000, 4096
_cached_is_users = functools.cache(is_users)


@dataclass(frozen=True)
class Leaf:
    name: str
    fetch: Fetch  # follows the same path again, from the root

    def now(self) -> Any:
        """None if the path has gone."""
        try:
            return self.fetch()
        except (LookupError, AttributeError, TypeError, ValueError):
            return None


def leaves(root: Any, name: str, *, code: bool = True) -> list[Leaf]:
    """Breadth first, so each has its shortest name. `code` also follows closures, globals and class attributes."""
    found = []
    seen: dict[int, Any] = {}  # holds each object, so that its id stays its own
    queue: collections.deque[tuple[str, Any, Fetch]] = collections.deque([(name, root, lambda: root)])
    while queue and len(seen) < _MOST_OBJECTS:
        path, value, fetch = queue.popleft()
        if _is_leaf(value):
            found.append(Leaf(path, fetch))
        if id(value) in seen or isinstance(value, SCALARS):
            continue
        seen[id(value)] = value
        for suffix, get in _children(value, code):
            try:
                child = get(value)
            except (LookupError, AttributeError, ValueError):
                continue
            child_path = suffix[1:] if suffix.startswith(" ") else path + suffix
            queue.append((child_path, child, functools.partial(_step_down, fetch, get)))
    return found


def _step_down(fetch: Fetch, get: Callable[[Any], Any]) -> Any:
    return get(fetch())


def _is_leaf(value: Any) -> bool:
    if isinstance(value, Iterator):
        return not isinstance(value, types.GeneratorType | io.IOBase)
    arrays = (torch.Tensor, np.ndarray, *GENERATORS)
    return isinstance(value, SCALARS + arrays) or hasattr(type(value), "__cuda_array_interface__")


def _children(value: Any, code: bool) -> Iterator[_Child]:
    if isinstance(value, torch.Tensor):
        if code and value.is_leaf and value.requires_grad:
            yield ".grad", operator.attrgetter("grad")
    elif isinstance(value, dict):
        for index, key in enumerate(itertools.islice(value, _MOST_ITEMS)):
            yield f"[{key!r}]" if isinstance(key, str | int) else f"[#{index}]", operator.itemgetter(key)
    elif isinstance(value, list | tuple | collections.deque):
        yield from ((f"[{index}]", operator.itemgetter(index)) for index in range(min(len(value), _MOST_ITEMS)))
    elif isinstance(value, types.FunctionType | types.MethodType | functools.partial | types.GeneratorType | type):
        yield from _inside_code(value) if code else ()
    elif isinstance(value, types.ModuleType):
        if code and _cached_is_users(vars(value).get("__file__") or "<"):
            yield from _attributes(vars(value))
    elif not _is_leaf(value) and _is_open(value):
        yield from _inside_object(value, code)
    if code and isinstance(value, dict | list | set | collections.deque):
        yield ".__len__()", len


def _is_open(value: Any) -> bool:
    module = getattr(type(value), "__module__", None) or ""
    closed = module.partition(".")[0] in _CLOSED or module.startswith(_CLOSED_TORCH)
    return issubclass(type(value), torch.nn.Module | threading.local) or not closed


def _inside_object(value: Any, code: bool) -> Iterator[_Child]:
    attributes = dict(getattr(value, "__dict__", None) or {})
    if isinstance(value, torch.nn.Module):
        for registry in ("_parameters", "_buffers", "_modules"):
            yield from ((f".{key}", functools.partial(_registered, key)) for key in attributes.pop(registry, ()))
        attributes = {key: item for key, item in attributes.items() if "_hooks" not in key or item}
    yield from _attributes([*attributes, *declared_slots(type(value))])
    if code and _is_users_class(type(value)):
        yield f" {type(value).__name__}", type


def _registered(key: str, module: torch.nn.Module) -> Any:
    return getattr(module, key)


def _attributes(names: Any) -> Iterator[_Child]:
    for name in names:
        if isinstance(name, str) and (name == "__wrapped__" or not name.startswith("__")):
            yield f".{name}", functools.partial(_registered, name)


def _is_users_class(kind: type) -> bool:
    return _cached_is_users(getattr(sys.modules.get(kind.__module__), "__file__", None) or "<") or any(
        inspect.isfunction(member) and _cached_is_users(member.__code__.co_filename) for member in vars(kind).values()
    )


def _inside_code(value: Any) -> Iterator[_Child]:
    if isinstance(value, types.MethodType):
        yield from ((" self", operator.attrgetter("__self__")), ("", operator.attrgetter("__func__")))
    elif isinstance(value, functools.partial):
        yield from _attributes(("func", "args", "keywords"))
    elif isinstance(value, types.GeneratorType):
        yield "", lambda generator: dict(generator.gi_frame.f_locals)
    elif isinstance(value, type):
        if _is_users_class(value):
            yield from ((f".{key}", functools.partial(_own, key)) for key in vars(value) if key not in _CLASS_NOISE)
            yield from ((f" {base.__name__}", functools.partial(_base, at)) for at, base in enumerate(value.__bases__))
    else:
        yield from _inside_function(value)


_CLASS_NOISE = ("__dict__", "__weakref__", "__doc__", "__module__", "__annotations__", "__dataclass_fields__")


def _own(key: str, kind: type) -> Any:
    return vars(kind)[key]


def _base(index: int, kind: type) -> type:
    return kind.__bases__[index]


def _inside_function(function: types.FunctionType) -> Iterator[_Child]:
    for index, name in enumerate(function.__code__.co_freevars):
        yield f" {name}", functools.partial(_cell, index)
    yield from _attributes(vars(function))
    if _cached_is_users(function.__code__.co_filename):
        yield ".__defaults__", operator.attrgetter("__defaults__")
        for name in filter(function.__globals__.__contains__, names_in(function.__code__)):
            yield f" {name}", functools.partial(_global, name)


def _cell(index: int, function: Any) -> Any:
    return function.__closure__[index].cell_contents


def _global(name: str, function: Any) -> Any:
    return function.__globals__[name]
