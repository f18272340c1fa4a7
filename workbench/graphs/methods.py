"""Sends the calls that a module's own methods make of it, as `generate` does, through a transform."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.utils._contextlib import context_decorator

from workbench.graphs.optrace.eager_functions import active

_SEAT = "_compiled_call_impl"  # what `Module.__call__` hands over to, as `Module.compile` uses it


def calls_back(model: Any, name: str, value: Any) -> bool:
    """Whether this attribute of the model is a method that may call it."""
    owner = getattr(value, "__self__", None)
    own = owner is model or owner is getattr(model, "__dict__", {}).get("_modules", {}).get("_orig_mod")
    return own and isinstance(owner, torch.nn.Module) and not hasattr(torch.nn.Module, name)


class Routed:
    """A bound method of the model. `lock` is the transform's. A generator is routed only while it runs."""

    def __init__(self, fast: Any, lock: AbstractContextManager[Any], name: str, method: Any) -> None:
        functools.update_wrapper(self, method, updated=())
        self._fast, self._name, self._method = fast, name, method
        self._call = context_decorator(functools.partial(_routing, fast, lock, method.__self__), method)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._method, name)

    def __eq__(self, other: object) -> bool:
        return bool(self._method == (other._method if isinstance(other, Routed) else other))

    def __hash__(self) -> int:
        return hash(self._method)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return getattr(copy.deepcopy(self._fast, memo), self._name)

    def __reduce__(self) -> Any:
        """As the model's own method, since a transform cannot be pickled."""
        return self._method.__reduce__()


@contextlib.contextmanager
def _routing(fast: Callable[..., Any], lock: AbstractContextManager[Any], module: torch.nn.Module) -> Iterator[None]:
    if active.recorder is not None:  # it becomes part of an outer graph
        yield
        return
    with lock:
        router = vars(module).get(_SEAT)
        if not isinstance(router, _Router) or router.fast is not fast:
            router = _Router(fast, lock, module)
        router.users += 1
        router.sit()
    try:
        yield
    finally:
        with lock:
            router.users -= 1
            if not router.users:
                router.leave()


class _Router:
    """It leaves the module for as long as the transform has the call, so that the guard finds the model as it is."""

    def __init__(self, fast: Callable[..., Any], lock: AbstractContextManager[Any], module: torch.nn.Module) -> None:
        self.fast, self._lock, self._module, self.users = fast, lock, module, 0
        self._before = vars(module).get(_SEAT)

    def __reduce__(self) -> Any:
        """A copy of the module's attributes has no router."""
        return type(None), ()

    def sit(self) -> None:
        vars(self._module)[_SEAT] = self

    def leave(self) -> None:
        if (own := vars(self._module)).get(_SEAT) is self:
            own[_SEAT] = self._before
            if self._before is None:
                del own[_SEAT]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or torch._C._get_tracing_state():
            return self._module._call_impl(*args, **kwargs)
        with self._lock:
            self.leave()
            try:
                return self.fast(*args, **kwargs)
            finally:
                if self.users:
                    self.sit()
