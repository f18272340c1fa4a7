"""`make_graphed_callables` replaces a module's forward, and captures a backward that autograd then frees.

So neither of its blocks can be run again. The forward is called as it was, and the backward is taken anew from that.
"""

import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from workbench.probe.verify.code import CallCode, Variables, locals_of
from workbench.probe.verify.verifier import Subject


def capturing_callables(frame: types.FrameType | None) -> types.FrameType | None:
    while frame is not None and frame.f_code.co_filename.endswith("/torch/cuda/graphs.py"):
        if frame.f_code.co_name == "make_graphed_callables":
            return frame
        frame = frame.f_back
    return None


class _Forward:
    """Our part of one callable. It holds neither the callable nor its arguments, which belong to its `Code`."""

    def __init__(self, function: Any) -> None:
        self._own_forward = vars(function).get("forward") if isinstance(function, torch.nn.Module) else None
        self.subject: Subject | None = None
        self.random_state: torch.Tensor | None = None

    def call(self, model: Any, arguments: Any) -> Any:
        if not isinstance(model, torch.nn.Module):
            return model(*arguments)
        return self._own_forward(*arguments) if self._own_forward else type(model).forward(model, *arguments)

    def forward(self, model: Any, arguments: Any) -> Variables:
        self.random_state = torch.cuda.get_rng_state()
        return {"output": tree_leaves(self.call(model, arguments))}

    def backward(self, model: Any, arguments: Any, gradients: Any) -> Variables:
        assert self.random_state is not None
        torch.cuda.set_rng_state(self.random_state)
        outputs = [each for each in tree_leaves(self.call(model, arguments)) if each.requires_grad]
        inputs = [*tree_leaves(arguments), *(model.parameters() if isinstance(model, torch.nn.Module) else ())]
        inputs, given = (
            [each for each in inputs if each.requires_grad],
            [each for each in gradients if each is not None],
        )
        return {"gradient": list(torch.autograd.grad(outputs, inputs, given, allow_unused=True))}

    def was_just_compared(self) -> bool:
        subject = self.subject
        return bool(subject and subject.captured and subject.last_compared == subject.replays and not subject.refusals)


class Callables:
    """The graphs of one call. Forward graphs come in order, and then backward graphs in reverse."""

    def __init__(self) -> None:
        self._forwards: list[_Forward] = []

    def begin(self, frame: types.FrameType, graph: Any, begin: Callable[[CallCode], Subject]) -> Subject:
        names = ("callables", "_sample_args", "fwd_graphs", "bwd_graphs", "static_grad_outputs")
        own = locals_of(frame, names)
        (at, is_backward), *_ = _positions(graph, own)
        variables = {"model": own["callables"][at], "arguments": own["_sample_args"][at]}
        if not is_backward:
            self._forwards[at:] = [forward := _Forward(variables["model"])]
            forward.subject = subject = begin(CallCode(forward.forward, variables))
            subject.assigned = lambda: {"output": tree_leaves(_assigned(frame, "func_outputs", "outputs"))}
        else:
            forward = self._forwards[at]
            subject = begin(
                CallCode(forward.backward, variables | {"gradients": own["static_grad_outputs"]}, outputs_only=True)
            )
            subject.assigned = lambda: {"gradient": list(_assigned(frame, "grad_inputs"))}
            subject.is_ready = forward.was_just_compared
        return subject


def _positions(graph: Any, own: Variables) -> Iterator[tuple[int, bool]]:
    for is_backward, name in enumerate(("fwd_graphs", "bwd_graphs")):
        yield from ((at, bool(is_backward)) for at, each in enumerate(own[name]) if each is graph)


def _assigned(frame: types.FrameType, *names: str) -> Any:
    found = locals_of(frame, names)
    return next(found[name] for name in names if name in found)
