"""The decorator that keeps a function out of the graph."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from workbench.graphs.state.tracer import UNFOLLOWED

_F = TypeVar("_F", bound=Callable[..., Any])


class _Active(threading.local):
    recorder: Any = None  # of the call that this thread is recording


active = _Active()


@overload
def eager(function: _F, /) -> _F: ...
@overload
def eager(*, reason: str = "") -> Callable[[_F], _F]: ...
def eager(function: Any = None, /, *, reason: str = "") -> Any:
    """Under `Graphed` the function's Python runs at every call, between two graphed regions.

    It may read values on the host and branch on them. Its results must be tensors.
    """
    if function is None:
        return functools.partial(eager, reason=reason)

    @functools.wraps(function)
    def kept_eager(*args: Any, **kwargs: Any) -> Any:
        if active.recorder is None:
            return function(*args, **kwargs)
        return active.recorder.function(function, reason, args, kwargs)

    setattr(kept_eager, UNFOLLOWED, True)
    return cast(Any, kept_eager)
