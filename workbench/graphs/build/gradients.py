"""Whether a result still needs the autograd graph behind it. A replay has none to give."""

from typing import Any

import torch

NO_GRADIENTS = (
    "{} needs gradients, and a replay builds no autograd graph. Call it under torch.no_grad(), or graph the whole "
    "training step, with its backward"
)


def needs_gradient(tensor: torch.Tensor) -> bool:
    """Not if backward has been through it, as through a training step's loss: a second backward would raise."""
    queue, seen = [tensor.grad_fn], set()
    while queue:
        if (node := queue.pop()) is not None and node not in seen:
            if _is_spent(node):
                return False
            seen.add(node)
            queue += [following for following, _ in node.next_functions]
    return tensor.grad_fn is not None


def _is_spent(node: Any) -> bool:
    for name in dir(node):
        if name.startswith("_raw_saved_") or name == "saved_tensors":
            try:
                getattr(node, name.removeprefix("_raw").replace("_saved_tensors", "saved_tensors"))
            except RuntimeError as error:
                return "second time" in str(error)
    return False
