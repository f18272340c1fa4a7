"""Keeps a capture from the model's Python, so that it takes the path of its eager calls.

transformers asks `torch.cuda.is_current_stream_capturing()`, and if so skips the read which shows that it needs no
attention mask. The mask takes more kernels, which round differently, and cuDNN compiles one for most of a second.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any, ClassVar

import torch

from workbench.graphs.state.code import is_builtin_file

_GRAPHS: Any = torch.cuda.graphs


class Concealment:
    """In this block, and on this thread alone, `torch.cuda.is_current_stream_capturing()` tells the model no.

    Torch itself is still told the truth, by which `use_mem_pool` keeps its pool alive for the graph.
    """

    was_asked = False
    _lock = threading.Lock()
    _by_thread: ClassVar[dict[int, "Concealment"]] = {}
    _truth: ClassVar[Callable[[], bool]]

    def __enter__(self) -> None:
        with self._lock:
            if not self._by_thread:
                Concealment._truth = _GRAPHS._cuda_isCurrentStreamCapturing
                _GRAPHS._cuda_isCurrentStreamCapturing = Concealment._answer
            self._by_thread[threading.get_ident()] = self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            del self._by_thread[threading.get_ident()]
            if not self._by_thread:
                _GRAPHS._cuda_isCurrentStreamCapturing = Concealment._truth

    @classmethod
    def _answer(cls) -> bool:
        own = cls._by_thread.get(threading.get_ident())
        if own is None or is_builtin_file(sys._getframe(2).f_code.co_filename):
            return cls._truth()
        own.was_asked = True
        return False
