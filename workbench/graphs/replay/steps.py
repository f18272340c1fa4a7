"""The steps of a replay that run between its graphs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from workbench.graphs.errors import ReplayError
from workbench.graphs.optrace.outcomes import Outcome
from workbench.graphs.replay.copies import Duplicator, copier
from workbench.graphs.state.dependencies import Dependencies
from workbench.graphs.state.structure import TreeSpec, flatten, opaque, rebuild, tensors_in
from workbench.graphs.state.tensors import Storage, whole
from workbench.records.plan import Op, Value

Source = torch.Tensor | Value


class HostChanged(Exception):
    """An eager function has changed a host value that the graphs after it may rest on."""


@dataclass
class Progress:
    """Of one replay."""

    # Tensors with no fixed address: those on the host, and those whose size depends on the data.
    floating: dict[Value, torch.Tensor] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)  # of the eager functions so far
    known: Iterator[Outcome] | None = None  # in a verification they do not run, and have these outcomes
    generators: tuple[torch.Generator, ...] = ()
    dependencies: Dependencies | None = None


def call_eagerly(op: Op, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """A collective's handle cannot be waited for inside a capture, so wait now and hand back one that is done."""
    result = func(*args, **kwargs)
    if not op.name.startswith("c10d."):
        return result
    c10d: Any = torch._C._distributed_c10d
    *tensors, handle = result if isinstance(result, tuple) else (result,)
    if not isinstance(handle, torch.ScriptObject) or (work := c10d.Work.unbox(handle)) is None:
        return result
    work.wait()
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(tensors_in(tensors))
    done = c10d._create_work_from_future(future).boxed()
    return (*tensors, done) if tensors else done


@dataclass
class EagerStep:
    op: Op
    func: Callable[..., Any]
    arguments: TreeSpec
    sources: list[Source]
    modes: Callable[[], Any]  # the context that it ran in
    targets: list[Source | None] = field(default_factory=list)  # for each result; None if it is an input's memory

    def __call__(self, progress: Progress) -> None:
        given = [progress.floating[source] if isinstance(source, Value) else source for source in self.sources]
        results: list[torch.Tensor] = []
        flatten(self._run(given, progress), results)
        if len(results) != len(self.targets):
            raise ReplayError(f"{self.op} gave {len(results)} tensors, but {len(self.targets)} during capture")
        for tensor, target in zip(results, self.targets, strict=True):
            if isinstance(target, Value):
                progress.floating[target] = tensor
            elif target is not None:
                self._store(tensor, target)

    def _run(self, given: list[torch.Tensor], progress: Progress) -> Any:
        args, kwargs = rebuild(self.arguments, iter(given))
        with self.modes():
            return call_eagerly(self.op, self.func, args, kwargs)

    def _store(self, tensor: torch.Tensor, target: torch.Tensor) -> None:
        if tensor.shape != target.shape or tensor.dtype != target.dtype:
            raise ReplayError(
                f"{self.op} gave {tensor.dtype}{list(tensor.shape)}, but {target.dtype}{list(target.shape)} during "
                "capture, and the graphs after it are fixed to that"
            )
        copier(target)(tensor.detach())


class FunctionStep(EagerStep):
    """An `@eager` function. It may keep what it is given, so it gets copies of the graphs' tensors."""

    writes: list[Storage]  # the state that it was seen to write
    rewritten: list[Storage]  # those that a second try of the call would find undone

    def prepare(self, is_state: list[bool], writes: list[Storage]) -> None:
        self.writes, self.rewritten = writes, []
        self._passing = [at for at, state in enumerate(is_state) if not state]
        self._copied = {at: each for at in self._passing if isinstance(each := self.sources[at], torch.Tensor)}
        self._duplicate, self._own = Duplicator(list(self._copied.values())), set(map(id, opaque(self.arguments)))

    def _run(self, given: list[torch.Tensor], progress: Progress) -> Any:
        if progress.known:
            progress.outcomes.append(Outcome(given=[tensor.clone() for tensor in given]))
            return next(progress.known).repeat(given)
        for at, copy in zip(self._copied, self._duplicate(), strict=True):
            given[at] = copy
        progress.outcomes.append(outcome := Outcome(arguments=[(at, given[at]) for at in self._passing], own=self._own))
        try:
            outcome.result = super()._run(given, progress)
        except Exception as error:
            outcome.error = error
            raise
        finally:
            outcome.storages = [(storage, whole(storage).clone()) for storage in self.rewritten]
            outcome.generators = [(generator, generator.get_state()) for generator in progress.generators]
        if progress.dependencies and not progress.dependencies.unchanged():
            raise HostChanged
        for at, source in self._copied.items():
            copier(source)(given[at].detach())
        return outcome.result
