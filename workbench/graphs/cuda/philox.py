"""Where a capture keeps the seed and the offset that its random kernels read. Each release of torch has moved them.

2.11        one pair for each generator state, which beginning a capture fills
2.12, 2.13  one pair for each capture, allocated as it begins
2.14, 2.15  allocated at the capture's first draw, which then waits for the default stream. `philox_state` gives them
2.16        allocated before the capture, `num_rng_states` of them. The first draw takes one; `philox_state` gives it
"""

import struct
from collections.abc import Callable
from typing import Any

import torch

from workbench.graphs.optrace.dispatch import operators


def begin_drawing(generator: Any, capture_begin: Callable[[], None]) -> list[torch.Tensor]:
    """Begins a capture that will draw random numbers, and gives their seed and offset. No draw waits after this."""
    if hasattr(generator, "philox_state"):
        capture_begin()
        return list(generator.philox_state(0)[:2])
    filled: list[torch.Tensor] = []
    allocated: list[torch.Tensor] = []

    def note(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = func(*args, **kwargs)
        if func is torch.ops.aten.fill_.Scalar:
            filled.append(args[0])
        elif func is torch.ops.aten.empty.memory_format:
            allocated.append(result)
        return result

    with operators(note):
        capture_begin()
    return filled or allocated


def drawn_so_far(generator: Any) -> int:
    """How far the open capture moves the offset."""
    if hasattr(generator, "philox_state"):
        return int(generator.philox_state(0)[2])
    return int(struct.unpack("Qq", bytes(generator.get_state().tolist()))[1])
