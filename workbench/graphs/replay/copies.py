"""Copies of the graphs' own tensors that nothing can tell from eager's: with the same strides and the same overlaps."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence

import torch

from workbench.graphs.state.tensors import Storage, copy_expanded, is_dense, is_expanded, span_bytes, view_of, whole

_ALIGNMENT_BYTES = 16
_MULTIPLIED = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
FEWEST_AT_ONCE = 4


class Duplicator:
    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        by_storage, by_dtype = defaultdict(list), defaultdict(list)
        for at, tensor in enumerate(tensors):
            by_storage[id(tensor.untyped_storage())].append(at)
        self._count = len(tensors)
        self._parts: list[tuple[list[int], Callable[[], Sequence[torch.Tensor]]]] = []
        for members in by_storage.values():
            first = tensors[members[0]]
            if len(members) == 1 and is_dense(first) and not (first.is_conj() or first.is_neg()):
                by_dtype[first.dtype, first.device].append(members[0])
            else:
                self._parts.append((members, _block_copier([tensors[at] for at in members])))
        for (dtype, _), members in by_dtype.items():
            group = [tensors[at] for at in members]
            if dtype in _MULTIPLIED and len(group) >= FEWEST_AT_ONCE:  # one launch for all of a model's gradients
                self._parts.append((members, functools.partial(torch._foreach_mul, group, 1)))
            else:
                self._parts.append((members, functools.partial(_cloned, group)))

    def __call__(self) -> Sequence[torch.Tensor]:
        if len(self._parts) == 1:
            return self._parts[0][1]()
        copies: dict[int, torch.Tensor] = {}
        for members, make in self._parts:
            copies.update(zip(members, make(), strict=True))
        return [copies[at] for at in range(self._count)]


def _cloned(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [tensor.clone() for tensor in tensors]


def _block_copier(tensors: list[torch.Tensor]) -> Callable[[], list[torch.Tensor]]:
    start, stop = _extent(tensors)
    block = whole(tensors[0].untyped_storage())[start:stop]
    return lambda: _views(block.clone().untyped_storage(), start, tensors)


def laid_out_alike(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """New tensors with the same strides, which overlap as these do."""
    start, stop = _extent(tensors)
    return _views(
        torch.zeros(stop - start, dtype=torch.uint8, device=tensors[0].device).untyped_storage(), start, tensors
    )


def _extent(tensors: list[torch.Tensor]) -> tuple[int, int]:
    spans = [span_bytes(tensor) for tensor in tensors]
    return min(first for first, _ in spans) // _ALIGNMENT_BYTES * _ALIGNMENT_BYTES, max(last for _, last in spans)


def _views(storage: Storage, start: int, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    return [view_like(each, storage, span_bytes(each)[0] - start) for each in tensors]


def view_like(tensor: torch.Tensor, storage: Storage, offset_bytes: int) -> torch.Tensor:
    view = view_of(storage, tensor.dtype, offset_bytes // tensor.element_size(), tensor.shape, tensor.stride())
    view = view.conj() if tensor.is_conj() else view
    return torch._neg_view(view) if tensor.is_neg() else view


def copier(target: torch.Tensor) -> Callable[[torch.Tensor], object]:
    return functools.partial(copy_expanded, target) if is_expanded(target) else target.copy_
