"""What an eager call did with its arguments and its result, as far as a replay would have to do the same."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

from workbench.graphs.build.assembly import flatten_result
from workbench.graphs.build.gradients import NO_GRADIENTS, needs_gradient
from workbench.graphs.errors import Refusal
from workbench.graphs.optrace.recorder import Recorder
from workbench.graphs.replay.call import Call
from workbench.graphs.state.reach import Reach
from workbench.graphs.state.structure import TreeSpec, flatten, is_record, rebuild


class Returned(NamedTuple):
    value: Any  # as the caller gets it
    spec: TreeSpec
    needs_gradient: bool = False
    cause: str = ""  # why no replay could give it


def returned(result: Any, call: Call, reach: Reach, recorder: Recorder | None) -> Returned:
    """A spent autograd graph that the caller kept would tie the next backward to this call's stream."""
    tensors: list[torch.Tensor] = []
    spec, given = flatten_result(result, tensors, reach, call.parts), set(map(id, call.tensors))
    attached = {
        id(t): t for t in tensors if t.grad_fn is not None and id(t) not in reach.objects and id(t) not in given
    }
    if any(map(needs_gradient, attached.values())):
        return Returned(result, spec, needs_gradient=True)
    others, cause = {key: tensor.detach() for key, tensor in attached.items()}, ""
    for tensor in tensors if recorder else ():
        if shared := recorder and recorder.copies.shared(tensor):
            others[id(tensor)] = shared[1]
            cause = (
                f"it returns memory that the eager function {shared[0]} returned and that is in use elsewhere, but the "
                "graphs would give a copy. Return a clone"
            )
    if others:
        result = rebuild(spec, (others.get(id(tensor), tensor) for tensor in tensors), call.parts)
    return Returned(result, spec, cause=cause)


def arguments_changed(call: Call) -> bool:
    tensors, parts = list[torch.Tensor](), list[Any]()
    try:
        same = call.spec is None or call.flatten_alike(call.args, call.kwargs, tensors, parts) == call.spec
    except Refusal:
        return True
    then = [*call.tensors, *call.parts] if call.spec else []
    return not same or list(map(id, then)) != list(map(id, tensors + parts))


def check_gradients(call: Call, written: Iterable[tuple[str, torch.Tensor]], *, has_backward: bool) -> None:
    """`written` are the arguments and the state that the call may have written."""
    if not torch.is_grad_enabled():
        return
    for name, tensor, static in zip(call.names, call.tensors, call.static, strict=True):
        if tensor.requires_grad and has_backward and not (static and tensor.is_leaf):
            raise Refusal(NO_GRADIENTS.format(f"its argument {name}"))
    for name, tensor in written:
        if tensor.grad_fn is not None:
            raise Refusal(f"it writes to {name}, which needs gradients, and autograd would not see a replay do so")


def check_returned(call: Call, result: Any) -> None:
    if call.spec and _containers((*call.args, *call.kwargs.values())).keys() & _containers(result).keys():
        raise Refusal(
            "it returns a list, dict or record that it is given, and replay would give a copy. Return its parts"
        )


def _containers(value: Any) -> dict[int, Any]:
    """The mutable ones in it, by id."""
    found: dict[int, Any] = {}

    def note(each: Any) -> bool:
        if isinstance(each, list | dict) or is_record(each):
            found[id(each)] = each
        return False

    flatten(value, [], keeps=note)
    return found
