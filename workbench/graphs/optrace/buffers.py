"""Numbers the storages that a call touches, and tells where each came from and when it went."""

import functools
import math
import weakref
from typing import Any

import torch

from workbench.graphs.state.tensors import Storage, dtype_name
from workbench.records.plan import Buffer, Origin, Trace, Value

_LASTING = ("input", "state", "hidden", "unseen")


class Buffers:
    """Holds storages only weakly: holding one would change what the allocator does."""

    def __init__(self, trace: Trace, device: torch.device, known: dict[int, tuple[Origin, str]], before: Any) -> None:
        """`known` is by the id of a storage. `before` is the `Buffers` of the call before, if there was one."""
        self._trace, self._device, self._known = trace, device, known
        self._before: dict[int, tuple[Any, Origin]] = before.survivors() if before else {}
        self._numbers: dict[int, int] = {}
        self._references: list[weakref.ref[Storage]] = []
        self._addresses: list[int] = []
        self.hidden: dict[int, torch.Tensor] = {}  # by number: static tensors that only their use reveals

    def value(self, tensor: torch.Tensor, origin: Origin = "unseen") -> Value:
        """`origin` is for a storage that is new to this call and to the one before."""
        storage = tensor.untyped_storage()
        number = self._numbers.get(id(storage))
        if number is None or self._references[number]() is not storage:
            number = self._add(tensor, storage, origin)
        buffer = self._trace.buffers[number]
        if buffer.origin == "operator":
            buffer.nbytes = storage.nbytes()  # an out= argument may have been resized
        return _value(number, tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype, buffer.nbytes)

    def storage(self, number: int) -> Storage | None:
        return self._references[number]()

    def number(self, tensor: torch.Tensor) -> int | None:
        number = self._numbers.get(id(tensor.untyped_storage()))
        return number if number is not None and self.storage(number) is tensor.untyped_storage() else None

    def close(self) -> None:
        """The call has returned."""
        self._before, self._known = {}, {}
        for number, buffer in enumerate(self._trace.buffers):
            if (storage := self.storage(number)) is not None:
                self._references[number] = weakref.ref(storage)  # and so no more callbacks
                moved = buffer.nbytes > 0 and storage.data_ptr() != self._addresses[number]
                buffer.moved = moved and buffer.origin in _LASTING

    def survivors(self) -> dict[int, tuple[Any, Origin]]:
        pairs = zip(self._references, self._trace.buffers, strict=True)
        return {
            id(alive): (reference, buffer.origin) for reference, buffer in pairs if (alive := reference()) is not None
        }

    def _add(self, tensor: torch.Tensor, storage: Storage, origin: Origin) -> int:
        number, name, ops = len(self._references), "", self._trace.ops
        if id(storage) in self._known:
            origin, name = self._known[id(storage)]
        elif (earlier := self._before.get(id(storage))) and earlier[0]() is storage and origin != "constant":
            origin = "carried" if earlier[1] in ("operator", "carried", "inside") else "hidden"
        if origin == "hidden":
            self.hidden[number] = tensor
        buffer = Buffer(storage.nbytes(), origin, name, tensor.device == self._device, born=len(ops))

        def freed(_: object) -> None:
            buffer.freed = max(len(ops), buffer.born + 1)

        self._trace.buffers.append(buffer)
        self._numbers[id(storage)] = number
        self._references.append(weakref.ref(storage, freed))
        self._addresses.append(storage.data_ptr())
        return number


@functools.lru_cache(4096)
def _value(number: int, shape: torch.Size, strides: Any, offset: int, dtype: torch.dtype, most_bytes: int) -> Value:
    """Each call before a capture shows the same views again."""
    nbytes = min(math.prod(shape) * dtype.itemsize, most_bytes)
    return Value(number, tuple(shape), strides, int(offset), dtype_name(dtype), nbytes)
