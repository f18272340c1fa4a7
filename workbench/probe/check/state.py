"""What a step keeps between calls: its tensors, and its values on the host."""

import collections
import random
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from workbench.graphs.state.compare import same_bits
from workbench.graphs.state.reach import Reach
from workbench.graphs.state.snapshot import TensorSnapshot
from workbench.graphs.state.tensors import as_tensor
from workbench.probe.check.values import host_value, is_value, writable, write
from workbench.records.workload import Workload

_CONTAINERS = (dict, list, set, collections.deque)


class State:
    """The paths are found once, and followed again whenever a value is wanted."""

    def __init__(self, workload: Workload, device: str) -> None:
        roots = [("self", workload.step), *((f"input[{at}]", value) for at, value in enumerate(workload.inputs))]
        slots = Reach(roots).by_name()
        self.device = device
        self._slots = {name: slot for name, slot in slots.items() if is_value(slot.value)}
        self._containers = {name: slot for name, slot in slots.items() if isinstance(slot.value, _CONTAINERS)}
        self._tensor_names = [name for name in self._slots if self.tensor(name) is not None]

    def tensor(self, name: str) -> torch.Tensor | None:
        tensor = as_tensor(self._slots[name].follow())
        return tensor if tensor is not None and tensor.device.type == self.device else None

    def tensors(self) -> dict[str, torch.Tensor]:
        return {name: tensor for name in self._tensor_names if (tensor := self.tensor(name)) is not None}

    def host_values(self) -> dict[str, Any]:
        tensors = set(self._tensor_names)
        values = {name: slot.follow() for name, slot in self._slots.items() if name not in tensors}
        containers = ((name, slot.follow()) for name, slot in self._containers.items())
        values |= {f"{name}.__len__()": len(each) for name, each in containers if isinstance(each, _CONTAINERS)}
        values |= {"random": random.random.__self__, "torch's CPU generator": torch.default_generator}  # type: ignore[attr-defined]
        on_host = {name: host_value(value) for name, value in values.items()}
        return on_host | {"numpy.random": np.random.get_state()[2]}  # type: ignore[index]


def changed_values(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    return [name for name, value in before.items() if repr(after.get(name)) != repr(value)]


class Checkpoint:
    """A snapshot of the state's tensors by name, since a name may later stand for other memory."""

    def __init__(self, state: State, inputs: Iterable[torch.Tensor] = ()) -> None:
        self.state, self.host_values, given = state, state.host_values(), set(map(id, inputs))
        own = {name: tensor for name, tensor in state.tensors().items() if id(tensor) not in given}
        self._addresses = {name: tensor.data_ptr() for name, tensor in own.items()}
        snapshot = TensorSnapshot(torch.device(state.device), (), own.values())
        copies = ((name, snapshot.before(writable(tensor))) for name, tensor in own.items())
        self.copies = {name: copy for name, copy in copies if copy is not None}

    def changes(self) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
        """Each tensor that is no longer as it was: then, and now."""
        current = ((name, self.state.tensor(name)) for name in self.copies)
        return {
            name: (self.copies[name], writable(tensor).clone())
            for name, tensor in current
            if tensor is not None and not same_bits(self.copies[name], writable(tensor))
        }

    def rebound(self) -> set[str]:
        """The names that now stand for other memory."""
        current = ((name, self.state.tensor(name)) for name in self.copies)
        return {name for name, tensor in current if tensor is not None and tensor.data_ptr() != self._addresses[name]}

    def restore(self) -> None:
        for name, (then, now) in self.changes().items():
            if then.shape == now.shape and (tensor := self.state.tensor(name)) is not None:
                write(tensor, then)
