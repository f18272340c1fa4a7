"""One call's arguments, and its key."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch

from workbench.graphs.state.structure import TreeSpec, flatten, opaque


class Key(NamedTuple):
    structure: Hashable  # the nesting of the arguments, and all that is not a tensor
    tensors: tuple[Any, ...]  # shape, dtype, device and class; strides and address if static
    aliasing: tuple[Any, ...]  # which arguments share memory, and how
    strides: tuple[Any, ...]
    modes: tuple[Any, ...]  # grad, inference, autocast and the default device
    gradients: tuple[Any, ...]  # with grad on: which arguments want a gradient


class Call:
    """`args` and `kwargs` as they were given, and `key`, which is the default cache key."""

    __slots__ = ("args", "key", "kwargs", "names", "spec", "static", "tensors")
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    key: Key
    tensors: list[torch.Tensor]
    names: list[str]
    static: list[bool]
    spec: TreeSpec | None  # None for the usual call, with only tensors, by position

    def full_spec(self) -> TreeSpec:
        return self.spec or flatten((self.args, self.kwargs), [])

    def objects(self) -> list[tuple[str, Any]]:
        """Arguments that are keyed by identity. The tensors in them count as the model's own."""
        return [(type(value).__name__, value) for value in opaque(self.spec)]

    def learnable(self) -> list[tuple[str, torch.Tensor]]:
        """Static arguments in which backward leaves a gradient."""
        named = zip(self.names, self.tensors, self.static, strict=True)
        return [(name, tensor) for name, tensor, static in named if static and tensor.requires_grad and tensor.is_leaf]
