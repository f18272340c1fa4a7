"""The tensors that the graphs read in place of the caller's."""

from collections.abc import Collection
from typing import Any

import torch

from workbench.graphs.replay.call import Call
from workbench.graphs.replay.copies import copier, laid_out_alike
from workbench.graphs.state.tensors import is_dense, is_plain, span_bytes

_MOST_SPREAD = 4  # a column of a wide table is not worth a buffer as large as the table


class Inputs:
    """`tensors` stand for the call's arguments, and then for the gradients that `learnable` have before the call."""

    def __init__(self, call: Call, mutated: Collection[str], learnable: list[torch.Tensor]) -> None:
        self.tensors = list(call.tensors)
        own = {index for index, static in enumerate(call.static) if not static}
        for members, same, _ in call.key.aliasing:
            if members[0] in own:
                twins = laid_out_alike([call.tensors[index] for index in members])
                for index, first in zip(members, same, strict=True):
                    self.tensors[index] = twins[first]
        for index in own:
            if (tensor := self.tensors[index]) is call.tensors[index]:
                self.tensors[index] = _stand_in(tensor, call.names[index] in mutated)
        self.copied = sorted(own)
        self._loads = [(index, copier(self.tensors[index])) for index in self.copied]
        self.learnable, self.gradients = learnable, [torch.empty_like(each.grad) for each in learnable]  # type: ignore[arg-type]
        self.tensors += self.gradients
        apart = call.spec is None and not call.key.aliasing and not any(call.static)
        self._layouts = [_layout(tensor) for tensor in call.tensors] if apart else None
        self._modes = call.key.modes[:2]

    def take(self, args: tuple[Any, ...]) -> bool:
        """Whether these positional arguments can be copied in, whatever else the call's key may hold."""
        layouts = [_layout(value) for value in args if type(value) is torch.Tensor and is_plain(value)]
        fit = layouts == self._layouts and len(layouts) == len(args)
        return fit and (torch.is_grad_enabled(), torch.is_inference_mode_enabled()) == self._modes

    def load(self, arguments: list[torch.Tensor]) -> list[torch.Tensor]:
        """Gives what `tensors` stand for in this call."""
        for index, copy in self._loads:
            copy(arguments[index])
        if not self.learnable:
            return arguments
        gradients: list[Any] = [each.grad for each in self.learnable]
        with torch.no_grad():
            torch._foreach_copy_(self.gradients, gradients)
        return arguments + gradients


def _stand_in(tensor: torch.Tensor, mutated: bool) -> torch.Tensor:
    start, stop = span_bytes(tensor)
    if not is_dense(tensor) and (mutated or stop - start <= _MOST_SPREAD * tensor.nbytes):
        return laid_out_alike([tensor])[0]
    return torch.empty_like(tensor)


def _layout(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.dtype, tensor.device, tensor.requires_grad
