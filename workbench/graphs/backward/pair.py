"""Ties the results of a replay into the caller's autograd graph, so that any loop and any optimiser can train it."""

import itertools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from workbench.graphs.backward.engine import Edge, Gradients, edge_of, nodes_below, plain_backward, propagate
from workbench.graphs.backward.saved import Activations, Residents
from workbench.graphs.backward.stages import Stage
from workbench.graphs.cuda.pools import Pool


class StageBackward:
    """The function that a transform of its own graphs, once for each set of results that get a gradient."""

    def __init__(self, stage: Stage, memory: list[torch.Tensor], name: str) -> None:
        self.__name__, self._stage = name, stage
        self._overwritten = {id(each.untyped_storage()) for each in memory}

    def __call__(self, *gradients: torch.Tensor | None) -> Gradients:
        stage = self._stage
        return [self._apart(each) for each in propagate(stage.nodes, stage.starts, gradients, stage.ends)]

    def _apart(self, gradient: torch.Tensor | None) -> torch.Tensor | None:
        """An embedding's sparse gradient is built on the saved indices, which the next replay overwrites."""
        if gradient is None:
            return None
        shared = gradient.layout is not torch.strided or id(gradient.untyped_storage()) in self._overwritten
        return gradient.clone() if shared else gradient


@dataclass
class Part:
    stage: Stage
    eager: StageBackward
    graphed: Any  # a transform of that
    memory: list[torch.Tensor]  # what its nodes have saved of the call's own tensors, as bytes
    checked: list[torch.Tensor]  # and of weights and buffers. It is empty only if they have saved nothing at all


@dataclass
class Pair:
    """A captured forward's autograd graph. It outlives its cache entry for as long as a backward may come."""

    parts: list[Part]
    results: dict[Edge, int]  # by position among the tensors that a replay gives
    arguments: dict[Edge, int]  # the leaves that stand for arguments
    weights: dict[Edge, torch.Tensor]  # and the others
    pool: Pool
    lock: threading.RLock = field(default_factory=threading.RLock)  # backward comes on autograd's thread
    residents: Residents = field(default_factory=Residents)
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def attach(self, arguments: Sequence[torch.Tensor], fetched: Sequence[torch.Tensor]) -> None:
        """Gives the results their `grad_fn`, in place."""
        tensors = {edge: arguments[at] for edge, at in self.arguments.items()}
        call = _Call(self, next(self.numbers), {edge: _apply(GraphedInput, each) for edge, each in tensors.items()})
        tensors |= self.weights
        for part in self.parts:
            starts, ends = part.stage.starts, part.stage.ends
            results = [fetched[self.results[edge]] if edge in self.results else self._link(edge) for edge in starts]
            attached = _apply(GraphedStage, (call, part, results), *map(tensors.__getitem__, ends))
            tensors.update(zip(starts, attached, strict=True))

    def _link(self, edge: Edge) -> torch.Tensor:
        wanted = edge[0]._input_metadata[edge[1]]
        return _hollow(wanted.shape, wanted.dtype, self.pool.device)


@dataclass
class _Call:
    pair: Pair
    number: int
    arguments: dict[Edge, torch.Tensor]  # hollow
    activations: weakref.WeakSet[Activations] = field(default_factory=weakref.WeakSet)


def _hollow(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """For an edge along which only the gradient travels."""
    return torch.empty_strided(shape, (0,) * len(shape), dtype=dtype, device=device)


class GraphedInput(torch.autograd.Function):
    """Remembers where an argument's gradient goes, and keeps none of its memory alive."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        return _hollow(tensor.shape, tensor.dtype, tensor.device)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Gradients:
        return gradients


class GraphedStage(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, given: tuple[_Call, Part, list[torch.Tensor]], *_: torch.Tensor) -> Gradients:
        call, part, results = given
        ctx.call, ctx.part, ctx.activations = call, part, call.pair.residents.add(part.memory, call.number)
        call.activations.add(ctx.activations)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*part.checked)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Gradients:
        saves = bool(ctx.saved_tensors)  # which raises if a weight has changed, or if this is a second backward
        call, part = ctx.call, ctx.part
        work = part.eager if torch.is_grad_enabled() else part.graphed
        results = _backward(call, [ctx.activations], work, gradients)
        if saves and not torch._C._autograd._get_current_graph_task_keep_graph():
            del ctx.activations
        return None, *results


class GraphedGradient(torch.autograd.Function):
    """For `create_graph=True`. The gradient is computed eagerly, and its graph leads back into the capture's."""

    @staticmethod
    def forward(ctx: Any, given: tuple[_Call, Callable[..., Gradients], Gradients], *_: torch.Tensor) -> Gradients:
        call, work, gradients = given
        own = [each if each is None else each.detach().requires_grad_(each.requires_grad) for each in gradients]
        # A later replay raises the versions of the graph's own tensors, and hooks turn that check off.
        with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda each: each):
            results = plain_backward(work, *own)
            starts = {at: edge_of(each) for at, each in enumerate(results) if each is not None and each.requires_grad}
            ends = [*map(edge_of, _learning(own)), *call.arguments, *call.pair.weights]
        nodes = nodes_below(node for node, _ in starts.values())
        ctx.work = lambda *later: propagate(nodes, list(starts.values()), [later[at] for at in starts], ends)
        ctx.call, ctx.activations = call, list(call.activations)
        copies = [each if each is None else each.detach().clone() for each in results]
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(each for at, each in enumerate(copies) if each is not None and at not in starts))
        ctx.save_for_backward(*(tensor for part in call.pair.parts for tensor in part.checked))
        return tuple(copies)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Gradients:
        _ = ctx.saved_tensors
        results = _backward(ctx.call, ctx.activations, ctx.work, gradients)
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.activations = ctx.work = None
        return None, *results


def _backward(
    call: _Call, needed: list[Activations], work: Callable[..., Gradients], gradients: Gradients
) -> Gradients:
    pair, results = call.pair, list[torch.Tensor | None]()
    with pair.lock:
        pair.pool.follow_stream()
        for each in needed:
            pair.residents.bring(each)
        if torch.is_grad_enabled():
            leaves = *call.arguments.values(), *pair.weights.values()
            results += _apply(GraphedGradient, (call, work, gradients), *_learning(gradients), *leaves)
        else:
            results += plain_backward(work, *gradients)
    return results


def _apply(function: Any, *args: Any) -> Any:
    return function.apply(*args)


def _learning(tensors: Gradients) -> list[torch.Tensor]:
    return [each for each in tensors if each is not None and each.requires_grad]
