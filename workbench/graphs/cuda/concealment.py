"""Keeps a capture from the model's Python, so that it takes the path of its eager calls.

transformers asks `torch.cuda.is_current_stream_capturing()`, and if so skips the read which shows that it needs no
attention mask. The mask takes more kernels, which round differently, and cuDNN compiles one for most of a second.
"""

import threading
from typing import Any

import torch

_GRAPHS: Any = torch.cuda.graphs


def is_capturing() -> bool:
    """Of the current stream, whatever the model is told."""
    return torch._C._cuda_isCurrentStreamCapturing()


class Concealment:
    """In this block, and on this thread alone, `torch.cuda.is_current_stream_capturing()` says no."""

    was_asked = False

    def __enter__(self) -> None:
        self._thread: int | None = threading.get_ident()
        self._truth, _GRAPHS._cuda_isCurrentStreamCapturing = _GRAPHS._cuda_isCurrentStreamCapturing, self._answer

    def __exit__(self, *_: object) -> None:
        self._thread, _GRAPHS._cuda_isCurrentStreamCapturing = None, self._truth

    def _answer(self) -> bool:
        if threading.get_ident() != self._thread:
            return bool(self._truth())
        self.was_asked = True
        return False
