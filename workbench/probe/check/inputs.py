"""Fresh values for a step's inputs: the same for each twin at each step, and copied in place."""

import contextlib
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils._pytree import keystr, tree_flatten_with_path

from workbench.graphs.state.compare import same_bits
from workbench.probe.check.values import tensors, writable, write
from workbench.probe.loading import seed_all
from workbench.records.errors import BadInput
from workbench.records.workload import Workload

_STATE = (torch.nn.Module, torch.optim.Optimizer)


class Shift(NamedTuple):
    """A valid change to an integer input."""

    name: str
    by: int


class Inputs:
    def __init__(self, workload: Workload, seed: int) -> None:
        self._sampler, self._seed = workload.sampler, seed
        self.shifts: Sequence[Shift] = ()  # one for each step, in turn
        self.tensors = input_tensors(workload.inputs)
        self._examples = {name: writable(tensor).clone() for name, tensor in self.tensors.items()}
        self.varied: set[str] = set()
        self.numbers = [
            f"input{keystr(path)}"
            for path, value in tree_flatten_with_path(list(workload.inputs))[0]
            if isinstance(value, int | float | np.number | np.ndarray)
        ]

    def refresh(self, step: int) -> None:
        values = self._sampled(step) if self._sampler else self._drawn(step)
        for name, value in values.items():
            write(self.tensors[name], value)
            if name not in self.varied and not same_bits(writable(self.tensors[name]), self._examples[name]):
                self.varied.add(name)

    def unshuffled(self, device: str) -> list[str]:
        """The integers that only a shift can vary. Masks, ranges and offsets count only if there is nothing else."""
        given = {name: example for name, example in self._examples.items() if example.numel() and not self._sampler}
        kept = {name: each for name, each in given.items() if each.device.type == device and _is_ordered(each)}
        if len(kept) == len(given):
            return list(kept)
        return [name for name, each in kept.items() if each.numel() == 1 or 1 < each.long().min() == each.long().max()]

    def restore(self) -> None:
        for name, example in self._examples.items():
            write(self.tensors[name], example)

    def _drawn(self, step: int) -> dict[str, torch.Tensor]:
        generators = {
            device: torch.Generator(device).manual_seed((self._seed + 1) * 1_000_003 + step)
            for device in {example.device for example in self._examples.values()}
        }
        values = {name: fresh(example, generators[example.device]) for name, example in self._examples.items()}
        if self.shifts:
            name, by = self.shifts[(step - 1) % len(self.shifts)]
            values[name] = self._examples[name] + by
        return values

    def _sampled(self, step: int) -> dict[str, torch.Tensor]:
        assert self._sampler
        with own_randomness():
            seed_all((self._seed + 7919 * step) % 2**32)
            drawn = self._sampler()
        values = input_tensors(drawn if isinstance(drawn, tuple | list) else (drawn,), distinct=False)
        for name, tensor in self.tensors.items():
            if name not in values or values[name].shape != tensor.shape:
                got = tuple(values[name].shape) if name in values else "nothing"
                raise BadInput(f"The sampler gave {got} for {name}, whose example has the shape {tuple(tensor.shape)}.")
        return {name: values[name][tuple(map(slice, example.shape))] for name, example in self._examples.items()}


def input_tensors(inputs: Sequence[Any], *, distinct: bool = True) -> dict[str, torch.Tensor]:
    """A module among the inputs is state, and keeps its weights."""
    found: dict[str, torch.Tensor] = {}
    for index, value in enumerate(inputs):
        if type(value) is dict:
            value = {key: item for key, item in value.items() if not isinstance(item, _STATE)}
        if not isinstance(value, _STATE):
            found |= tensors(value, f"input[{index}]")
    first = {id(tensor): name for name, tensor in reversed(found.items())}
    return {name: tensor for name, tensor in found.items() if not distinct or first[id(tensor)] == name}


@contextlib.contextmanager
def own_randomness() -> Iterator[None]:
    """Whatever the block draws, the step's generators do not move."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


def fresh(example: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Values like the example's, and so likely to be valid wherever it is."""
    if example.numel() == 0:
        return example
    if example.is_complex():
        return torch.view_as_complex(fresh(torch.view_as_real(example.resolve_conj()), generator).contiguous())
    if example.is_floating_point():
        return _fresh_floats(example, generator).to(example.dtype)
    if example.dim() == 0 or _is_ordered(example):
        return example
    # Along the longest dimension, since each column of an index table has a range of its own.
    dim = max(range(example.dim()), key=lambda index: example.shape[index])
    order = torch.randperm(example.shape[dim], generator=generator, device=example.device)
    return example.long().index_select(dim, order).to(example.dtype)


def _is_ordered(example: torch.Tensor) -> bool:
    """Integers that a shuffle would spoil, or leave as they are: offsets, positions and lengths."""
    if example.is_floating_point() or example.is_complex() or example.dtype == torch.bool:
        return False
    return example.dim() == 0 or _is_monotonic(example.long())


def _is_monotonic(values: torch.Tensor) -> bool:
    """As a whole, or in each of several rows that are too long to be so by chance."""
    rows = [values.reshape(-1)] + [values] * (values.shape[-1] >= 8)
    return any(bool((row.diff() >= 0).all() or (row.diff() <= 0).all()) for row in rows)


def _fresh_floats(example: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    values = example.double() if example.dtype == torch.float64 else example.float()
    ordinary = values.abs() < torch.finfo(example.dtype).max  # masks use the type's limit in place of infinity
    known = values[ordinary]
    options: dict[str, Any] = {"generator": generator, "device": example.device, "dtype": values.dtype}
    low, high = (float(bound) for bound in known.aminmax()) if len(known) else (0.0, 0.0)
    if low < 0 < high or low == high == 0:
        peak, limit = max(-low, high), torch.finfo(example.dtype).max
        scale = peak * float((known / peak).square().mean().sqrt()) if peak else 1.0
        drawn = (torch.randn(values.shape, **options) * scale).clamp(-limit, limit)
    elif low == high:
        drawn = low * (1 - torch.rand(values.shape, **options) / 2)
    else:  # between two of its own entries, which keeps the sign and any bound, such as a probability's
        ends = known[torch.randint(len(known), (2, *values.shape), generator=generator, device=example.device)]
        drawn = torch.lerp(ends[0], ends[1], torch.rand(values.shape, **options))
    return torch.where(ordinary, drawn, values)
