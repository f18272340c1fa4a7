"""What an eager function returns is copied. It may have been a view of other memory, and a write must reach both."""

import weakref
from collections.abc import Iterable

import torch

from workbench.graphs.state.tensors import Storage, copy_expanded, is_dense, is_plain, view_of


class _Weak:
    """A tensor's place, which does not keep its memory alive."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.storage = weakref.ref(tensor.untyped_storage())
        self._layout = tensor.dtype, int(tensor.storage_offset()), tensor.shape, tensor.stride()

    def tensor(self) -> torch.Tensor | None:
        return None if (storage := self.storage()) is None else view_of(storage, *self._layout)


class Copies:
    def __init__(self) -> None:
        self._pairs: list[tuple[str, _Weak, _Weak]] = []
        self._made: list[tuple[str, _Weak, _Weak]] = []

    def make(self, function: str, result: torch.Tensor) -> torch.Tensor:
        copy = result.clone()
        if is_plain(result):
            self._made.append((function, _Weak(copy), _Weak(result)))
            self._pairs += [(function, _Weak(result), _Weak(copy)), (function, _Weak(copy), _Weak(result))]
        return copy

    def shared(self, tensor: torch.Tensor) -> tuple[str, torch.Tensor] | None:
        """If it is a view of a copy whose original is still alive: the function, and the same view of that original."""
        for function, copy, result in self._made if is_plain(tensor) else ():
            if copy.storage() is tensor.untyped_storage() and (original := result.tensor()) is not None:
                offset = int(original.storage_offset() + tensor.storage_offset())
                alike = is_dense(original) and tensor.dtype == original.dtype
                same = original if tensor.shape == original.shape else tensor
                return function, original.as_strided(tensor.shape, tensor.stride(), offset) if alike else same
        return None

    def follow(self, written: Iterable[Storage | None]) -> str:
        """Carries a write over to the other side, if that is still alive. Returns the function concerned, if any."""
        concerned = ""
        for storage in written if self._pairs else ():
            for function, changed, other in self._pairs:
                source = changed.tensor() if changed.storage() is storage else None
                if source is not None and (target := other.tensor()) is not None:
                    copy_expanded(target, source)
                    concerned = function
        return concerned
