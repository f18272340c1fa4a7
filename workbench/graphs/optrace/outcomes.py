"""What a call of an `@eager` function did, so that a trial or a second try can have its effect without running it."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from workbench.graphs.optrace.eager_functions import active
from workbench.graphs.state.compare import same_bits
from workbench.graphs.state.reach import Reach, Slot
from workbench.graphs.state.snapshot import TensorSnapshot
from workbench.graphs.state.structure import flatten, rebuild
from workbench.graphs.state.tensors import Storage, copy_expanded, is_plain, whole


@dataclass
class Outcome:
    result: Any = None
    error: Exception | None = None
    given: list[torch.Tensor] = field(default_factory=list)  # its tensor arguments before it ran, for a verification
    arguments: list[tuple[int, torch.Tensor]] = field(default_factory=list)  # and after, by position
    storages: list[tuple[Storage, torch.Tensor]] = field(default_factory=list)
    generators: list[tuple[torch.Generator, torch.Tensor]] = field(default_factory=list)
    host: list[tuple[Slot, Any]] = field(default_factory=list)
    own: Collection[int] = ()  # the ids of the model's containers that it was given

    def repeat(self, tensors: list[torch.Tensor]) -> Any:
        for position, values in self.arguments:
            copy_expanded(tensors[position].data, values.detach())
        for storage, values in self.storages:
            whole(storage).copy_(values)
        for generator, state in self.generators:
            generator.set_state(state)
        for slot, value in self.host:
            slot.put(value)
        if self.error:
            raise self.error
        return self.result


class OutcomeLog:
    """Keeps the outcomes of a real call. A function's own kernels may write whatever it can reach, unseen."""

    def __init__(self, device: torch.device, written: list[torch.Tensor], generators: list[torch.Generator]) -> None:
        self._device, self._written, self._generators = device, written, generators
        self.outcomes: list[Outcome] = []

    def run(self, function: Callable[[], Any], reach: Reach, tensors: list[torch.Tensor]) -> Any:
        """`tensors` are its arguments, and `reach` is of all that it is given."""
        outcome = Outcome(given=[tensor.detach().clone() for tensor in tensors])
        given = {id(tensor.untyped_storage()) for tensor in tensors if is_plain(tensor)}
        written, others = (
            [t for t in each if id(t.untyped_storage()) not in given]
            for each in (self._written, reach.tensors.values())
        )
        before = TensorSnapshot(self._device, written, others, self._generators)
        self.outcomes.append(outcome)
        try:
            result = function()
        except Exception as error:
            outcome.error = error
            raise
        pairs = enumerate(zip(tensors, outcome.given, strict=True))
        outcome.arguments = [(at, now.detach().clone()) for at, (now, then) in pairs if not same_bits(now, then)]
        outcome.storages = [(storage := before.kept[key][0], whole(storage).clone()) for key in before.changed()]
        outcome.generators = before.moved_generators()
        returned: list[torch.Tensor] = []
        outcome.result = rebuild(flatten(result, returned), (tensor.detach().clone() for tensor in returned))
        return result


class _Repeater:
    """Stands where a recorder would."""

    def __init__(self, outcomes: Iterable[Outcome]) -> None:
        self._outcomes = iter(outcomes)

    def function(self, function: Callable[..., Any], _reason: str, args: Any, kwargs: Any) -> Any:
        if (outcome := next(self._outcomes, None)) is None:
            return function(*args, **kwargs)
        tensors: list[torch.Tensor] = []
        flatten((args, kwargs), tensors, keeps=lambda value: id(value) in outcome.own)
        return outcome.repeat(tensors)

    def launch(self, _name: str, _arguments: Any, launch: Callable[[], Any]) -> Any:
        return launch()


@contextlib.contextmanager
def repeating(outcomes: Iterable[Outcome]) -> Iterator[None]:
    """In this block the first `@eager` functions do not run: they have these outcomes."""
    active.recorder = _Repeater(outcomes)
    try:
        yield
    finally:
        active.recorder = None
