"""Tensors and host values in forms that can be kept and compared."""

import io
import itertools
import random
import types
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from workbench.graphs.state.reach import Reach
from workbench.graphs.state.tensors import as_bits, as_tensor

_SCALARS = (bool, int, float, complex, str, bytes, np.generic, type(None))
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_HASHED = 1 << 20
_LOOKS = itertools.count()


def tensors(root: Any, name: str) -> dict[str, torch.Tensor]:
    found = ((slot.name, as_tensor(slot.value)) for slot in Reach([(name, root)], code=False).slots)
    return {name: tensor for name, tensor in found if tensor is not None}


def is_value(value: Any) -> bool:
    """Whether it is a tensor or a host value, and not something that only holds such."""
    if isinstance(value, Iterator):
        return not isinstance(value, types.GeneratorType | io.IOBase)
    arrays = (torch.Tensor, np.ndarray, *_GENERATORS)
    return isinstance(value, _SCALARS + arrays) or hasattr(type(value), "__cuda_array_interface__")


def host_value(value: Any) -> Any:
    """Something that changes when this host value does, or None for what is no host value."""
    if isinstance(value, torch.Tensor):
        dense = as_tensor(value)
        if dense is None or dense.device.type != "cpu":
            return None
        return dense.item() if dense.numel() == 1 else _digest(as_bits(dense)[:_HASHED].numpy())
    if isinstance(value, np.ndarray):
        return value.item() if value.size == 1 else _digest(value.ravel()[:_HASHED])
    if isinstance(value, _GENERATORS):
        return _digest(np.frombuffer(repr(_random_state(value)).encode(), np.uint8))
    if isinstance(value, itertools.count):
        return repr(value)
    if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
        return f"position #{next(_LOOKS)}"  # it cannot be seen without moving it, so it is taken to have moved
    return (value.item() if isinstance(value, np.generic) else value) if isinstance(value, _SCALARS) else None


def _random_state(generator: Any) -> Any:
    if isinstance(generator, torch.Generator):
        return generator.get_state().tolist() if generator.device.type == "cpu" else None
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state()
    return None if isinstance(generator, random.SystemRandom) else generator.getstate()


def _digest(array: Any) -> str:
    return f"data #{zlib.crc32(array.tobytes()):08x}"


def writable(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor outside autograd, with each expanded dimension cut to the one entry that is really there."""
    view = tensor.detach()
    for dim, (size, stride) in enumerate(zip(tensor.shape, tensor.stride(), strict=True)):
        if stride == 0 and size > 1:
            view = view.narrow(dim, 0, 1)
    return view


def write(target: torch.Tensor, values: torch.Tensor | float) -> None:
    """In place, raising the version counter as a user's own copy would."""
    with torch.inference_mode(target.is_inference()):
        if isinstance(values, torch.Tensor):
            writable(target).copy_(values)
        else:
            writable(target).fill_(values)


def synchronize() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def gpu_failed() -> bool:
    """After a device-side assert or an illegal address, every CUDA call of the process fails."""
    try:
        synchronize()
    except RuntimeError:
        return True
    return False
