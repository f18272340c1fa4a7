"""Runs a part of an autograd graph, node by node.

Torch's engine would run each node on the stream of its forward, which was a capture's. It would call the parameters'
hooks, which the caller's own backward calls too, and could not stop at an inner edge. This does none of that.
"""

import contextlib
import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch

Node = Any
Edge = tuple[Node, int]  # a node, and which of its forward's results
Gradients = Sequence[torch.Tensor | None]
_T = TypeVar("_T")


def edge_of(tensor: torch.Tensor) -> Edge:
    found = torch.autograd.graph.get_gradient_edge(tensor)
    return found.node, found.output_nr


def following(node: Node) -> list[Edge]:
    return [edge for edge in node.next_functions if edge[0] is not None]


def nodes_below(starts: Iterable[Node], ends: Collection[Edge] = ()) -> list[Node]:
    """In the order in which torch's engine would run them, so that gradients are summed in the same order."""
    found = list(dict.fromkeys(starts))
    places, consumers = {node: at for at, node in enumerate(found)}, Counter[Node]()
    below = {}
    for node in found:  # which grows
        below[node] = [edge[0] for edge in following(node) if edge not in ends]
        consumers.update(below[node])
        for each in below[node]:
            if places.setdefault(each, len(found)) == len(found):
                found.append(each)
    ready = sorted((-node._sequence_nr(), places[node]) for node in found if not consumers[node])
    order = []
    while ready:
        order.append(node := found[heapq.heappop(ready)[1]])
        for each in below[node]:
            consumers[each] -= 1
            if not consumers[each]:
                heapq.heappush(ready, (-each._sequence_nr(), places[each]))
    return order


def leading_to(nodes: list[Node], ends: Collection[Edge]) -> list[Node]:
    found: dict[Node, None] = {}
    for node in reversed(nodes):
        if any(edge in ends or edge[0] in found for edge in following(node)):
            found[node] = None
    return list(reversed(found))


def wanted_inputs(node: Node) -> list[bool]:
    """Of a node that is running: those whose gradient this backward has a use for."""

    def is_wanted(below: Node) -> bool:
        try:
            return bool(torch._C._will_engine_execute_node(below))
        except RuntimeError:  # for a leaf that autograd.grad was asked about
            return True

    return [below is not None and is_wanted(below) for below, _ in node.next_functions]


def propagate(nodes: list[Node], starts: Sequence[Edge], gradients: Gradients, ends: Sequence[Edge]) -> Gradients:
    """What reaches `ends` through `nodes`, which are in order. It needs a `plain_backward` round it."""
    pending: dict[Edge, torch.Tensor] = {}

    def add(edge: Edge, gradient: torch.Tensor) -> None:
        pending[edge] = pending[edge] + gradient if edge in pending else gradient

    stops = set(ends)
    for edge, gradient in zip(starts, gradients, strict=True):
        if gradient is not None:
            add(edge, gradient)
    for node in itertools.filterfalse(is_leaf, nodes):
        edges = [(node, number) for number in range(len(node._input_metadata))]
        given = [None if edge in stops else pending.pop(edge, None) for edge in edges]
        if all(each is None for each in given):
            continue
        results = node(*given)
        del given
        for edge, result in zip(node.next_functions, results if type(results) is tuple else (results,), strict=True):
            if edge[0] is not None and result is not None:
                add(edge, _fitted(result, edge))
    return [pending.get(edge) for edge in ends]


def _fitted(gradient: torch.Tensor, edge: Edge) -> torch.Tensor:
    """A node leaves it to the engine to undo broadcasting and type promotion."""
    wanted = edge[0]._input_metadata[edge[1]]
    if gradient.shape != tuple(wanted.shape):
        gradient = gradient.sum_to_size(wanted.shape)
    return gradient if gradient.dtype == wanted.dtype else gradient.to(wanted.dtype)


def is_leaf(node: Node) -> bool:
    return type(node).__name__ == "AccumulateGrad"


def plain_backward(work: Callable[..., _T], *args: Any) -> _T:
    """Under `torch.autograd.grad` a node skips each gradient that this task does not know to be wanted, and it knows
    none of the capture's nodes. So the work is then done inside a task that wants them all."""
    if torch.autograd._is_checkpoint_valid():
        return work(*args)
    results, enabled = [], torch.is_grad_enabled()

    def run(_: torch.Tensor) -> None:
        with torch.set_grad_enabled(enabled):
            results.append(work(*args))

    leaf = torch.zeros((), device="cpu", requires_grad=True)
    leaf.register_hook(run)
    with _outside_vmap():
        torch.autograd.graph._engine_run_backward((leaf,), (leaf.detach(),), False, False, (), True, True)
    return results[0]


@contextlib.contextmanager
def _outside_vmap() -> Iterator[None]:
    """The engine starts no such task under `is_grads_batched`. The gradients stay batched all the same."""
    depth = torch._C._vmapmode_increment_nesting()
    for _ in range(depth):
        torch._C._vmapmode_decrement_nesting()
    try:
        yield
    finally:
        for _ in range(depth - 1):
            torch._C._vmapmode_increment_nesting()
