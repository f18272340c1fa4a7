"""Checks, before each replay, that every tensor of the model is still the one that the graph points to."""

import operator
import types
from collections import defaultdict
from collections.abc import Iterable

import torch

from workbench.graphs.cuda.addresses import Addresses
from workbench.graphs.state.reach import MISSING, REGISTRIES, Reach, Slot

_ADDRESS, _STRIDES, _COUNT = torch.Tensor.data_ptr, torch.Tensor.stride, torch.Tensor.numel
_same_addresses = getattr(torch._C, "_tensors_data_ptrs_at_indices_equal", None)  # only in CUDA builds
_NEVER_TENSORS = ("_is_full_backward_hook", "__defaults__", "__kwdefaults__")


class Guard:
    """This is most of a replay's host time for a large model, so its loops all run in C."""

    def __init__(self, reach: Reach, ignored: Iterable[Slot], others: Iterable[torch.Tensor]) -> None:
        """`ignored` are slots that the call sets, or never reads. `others` are static tensors that have no slot."""
        self._slots, found = _on_the_way(reach, set(map(id, ignored)))
        items = [slot for slot in self._slots if slot.is_item]
        attributes = [slot for slot in self._slots if not slot.is_item]
        self._items, self._attributes = _columns(items), _columns(attributes)
        named = {name: tensor for name, tensor in reach.tensors.items() if id(tensor) in found}
        self._names = [*named]
        self._tensors = [*named.values(), *others]
        self._memory = Addresses([tensor.untyped_storage() for tensor in self._tensors])
        self._addresses = list(map(_ADDRESS, self._tensors))
        self._indices = list(range(len(self._tensors)))
        self._matrices = [tensor for tensor in self._tensors if sum(size > 1 for size in tensor.shape) > 1]
        self._strides, self._counts = list(map(_STRIDES, self._matrices)), list(map(_COUNT, self._tensors))
        modules = (vars(module) for module in reach.of_type(torch.nn.Module) if id(module) in found)
        self._registries = [own[name] for own in modules for name in REGISTRIES if isinstance(own.get(name), dict)]
        self._registered = sum(map(len, self._registries))

    def memory_holds(self) -> bool:
        """Whether all that the graph points to is still allocated, so that a replay can be begun before `holds`."""
        return self._memory.unchanged()

    def holds(self) -> bool:
        """Whether the model still uses those tensors, where they were and in the same way."""
        if not self._in_place():
            return False
        try:
            for get, (owners, keys, values) in ((operator.getitem, self._items), (getattr, self._attributes)):
                if not all(map(operator.is_, map(get, owners, keys), values)):  # type: ignore[arg-type]
                    return False
        except (LookupError, AttributeError, ValueError):
            return False
        same_layout = list(map(_STRIDES, self._matrices)) == self._strides
        return same_layout and list(map(_COUNT, self._tensors)) == self._counts and not self._grown()

    def _in_place(self) -> bool:
        if _same_addresses is not None:
            return bool(_same_addresses(self._tensors, self._addresses, self._indices))
        return list(map(_ADDRESS, self._tensors)) == self._addresses

    def _grown(self) -> bool:
        return sum(map(len, self._registries)) != self._registered

    def culprit(self) -> str:
        replaced = (slot.name for slot in self._slots if slot.now() is not slot.value)
        places = zip(self._names, self._tensors, self._addresses, strict=False)
        moved = (name for name, tensor, address in places if tensor.data_ptr() != address)
        other = "the set of its modules or parameters" if self._grown() else "a static tensor"
        return next(replaced, None) or next(moved, other)


def _columns(slots: list[Slot]) -> tuple[list[object], list[object], list[object]]:
    return [slot.owner for slot in slots], [slot.key for slot in slots], [slot.value for slot in slots]


def _on_the_way(reach: Reach, ignored: set[int]) -> tuple[list[Slot], set[int]]:
    """The slots on some path from a root to a tensor, and the ids of the objects on those paths."""
    inside, into = defaultdict(list), defaultdict(list)
    for slot in reach.slots[len(reach.roots) :]:
        inside[_holder(slot)].append(slot)
    queue = [id(root.value) for root in reach.roots]
    steady = set(queue)
    while queue:
        for slot in inside[queue.pop()]:
            if id(slot) not in ignored and slot.value is not MISSING:
                into[id(slot.value)].append(slot)
                if id(slot.value) not in steady:
                    steady.add(id(slot.value))
                    queue.append(id(slot.value))
    wanted = [slot for slot in into[id(None)] if _awaits_tensor(slot, reach)]
    queue = [key for key in steady if _is_target(reach.objects.get(key))] + [_holder(slot) for slot in wanted]
    found: set[int] = set()
    while queue:
        if (key := queue.pop()) not in found:
            found.add(key)
            wanted += into[key]
            queue += [_holder(slot) for slot in into[key]]
    return [slot for slot in wanted if not isinstance(slot.owner, tuple)], found


def _holder(slot: Slot) -> int:
    assert slot.parent
    return id(slot.parent.value)


def _is_target(value: object) -> bool:
    return isinstance(value, torch.Tensor | torch.nn.Module) or hasattr(type(value), "__cuda_array_interface__")


def _awaits_tensor(slot: Slot, reach: Reach) -> bool:
    """A bias, or a mask in a module, closure or global, that is None now may be a tensor later."""
    holder = reach.objects[_holder(slot)]
    return isinstance(holder, torch.nn.Module | types.FunctionType) and slot.key not in _NEVER_TENSORS
