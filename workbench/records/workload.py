"""What an experiment's `build` returns when `(step, inputs)` does not say enough."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any


@dataclass(frozen=True)
class Workload:
    """A step and its example inputs, with what the workbench cannot work out by itself.

    reference: takes the same inputs and gives the right outputs. It is called once for each call of the step.
    sampler: takes nothing and gives fresh inputs shaped like the examples. Random generators are seeded round it.
    rtol, atol: replace the automatic tolerance by `|a - b| <= atol + rtol * |a|`.
    matched_ratio: the share of each output's entries that must match the reference. With it, an entry matches if it is
        within atol or within rtol, as in flashinfer-bench.
    flops, bytes: the work of one call, for TFLOP/s and GB/s.
    """

    step: Callable[..., Any]
    inputs: Sequence[Any] = ()
    _: KW_ONLY
    reference: Callable[..., Any] | None = None
    sampler: Callable[[], Sequence[Any]] | None = None
    rtol: float | None = None
    atol: float | None = None
    matched_ratio: float | None = None
    flops: float | None = None
    bytes: float | None = None
