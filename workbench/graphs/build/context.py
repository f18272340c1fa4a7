"""What the entries of one transform build their graphs with."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from workbench.graphs.cuda.backend import Backend
from workbench.graphs.cuda.pools import Pool
from workbench.graphs.policy import Policy

_SMALL_POOL_BYTES = 32 << 20  # up to here most tensors lie in segments of a standard size, which any shape can use
_HEADROOM = 1.25


class SharedPool:
    """The pool that a transform's graphs share. It lasts as long as one of them does.

    A pool cannot give memory back, and a segment that was made for one shape is too short for a larger. Shapes that
    come in rising order would each add their own. So a call that needs more starts another pool, with room to spare,
    and the graphs of the old one are dropped and captured again.
    """

    def __init__(self, fixed: Pool | None = None) -> None:
        self._fixed = fixed
        self._current: Callable[[], Pool | None] = lambda: fixed
        self._room_bytes = 0
        self.outgrown: weakref.WeakSet[Pool] = weakref.WeakSet()

    def take(self, backend: Backend, device: torch.device, peak_bytes: int) -> Pool:
        old = self._current()
        fits = self._fixed is not None or peak_bytes <= max(self._room_bytes, _SMALL_POOL_BYTES)
        if old is not None and old.device == device and fits:
            return old
        pool, self._room_bytes = backend.pool(device), peak_bytes
        if old is not None and old.device == device:
            pool.reserve_bytes = self._room_bytes = int(peak_bytes * _HEADROOM)
            self.outgrown.add(old)
        self._current = weakref.ref(pool)
        return pool


@dataclass(frozen=True)
class Context:
    target: Callable[..., Any]
    policy: Policy
    backend: Backend
    pool: SharedPool
    refused: dict[str, str]  # operators at which a capture of this kind of call has failed, at any shape
    graph: Callable[[Callable[..., Any], Pool], Any]  # gives a transform for a part of the backward, in that pool

    @property
    def name(self) -> str:
        return name_of(self.target)


def name_of(target: Any) -> str:
    return str(getattr(target, "__name__", type(target).__name__))
