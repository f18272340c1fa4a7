"""The one comparison of tensors. `records.tolerances` says how large an error is too large."""

import math
from typing import NamedTuple

import torch

from workbench.graphs.state.tensors import as_bits


class Stated(NamedTuple):
    rtol: float
    atol: float
    matched_ratio: float | None = None  # as `Workload` defines it; only against a reference


Tolerances = Stated | None
# Measuring a difference takes a dozen kinds of kernel, and the GPU loads each at its first use. The host is sooner.
_MEASURED_ON_HOST_BYTES = 16 << 20


def same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Unlike torch.equal, takes NaN for itself."""
    return a.shape == b.shape and a.dtype == b.dtype and torch.equal(as_bits(a), as_bits(b.to(a.device)))


def error(expected: torch.Tensor | None, got: torch.Tensor | None) -> float:
    """That of `row_errors`, for one pair. It is infinite if one is missing, or has another shape or dtype."""
    if got is None or expected is None or (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return math.inf
    if same_bits(expected, got):
        return 0.0
    device = "cpu" if expected.nbytes <= _MEASURED_ON_HOST_BYTES else expected.device
    a, b = (tensor.detach().to(device).reshape(1, -1) for tensor in (expected, got))
    return row_errors(a, b, None)[0]


def row_errors(a: torch.Tensor, b: torch.Tensor, stated: Tolerances) -> list[float]:
    """The error of each row, as `records.events.Difference` defines it."""
    if a.shape[1] == 0:
        return [0.0] * len(a)
    share = stated.matched_ratio if stated else None
    needed = math.ceil((share or 1) * a.shape[1] - 1e-6)
    if not any(t.is_floating_point() or t.is_complex() for t in (a, b)):
        # A quantiser may round the other way. An rtol is not applied: it would let a large index be wrong.
        slack = int(min(stated.atol, 2**62)) if stated and a.dtype != torch.bool else 0
        wrong = (a.long() - b.long()).abs() > slack if slack else a.long() != b.long()
        return wrong.double().mean(1).where((~wrong).sum(1) < needed, 0).tolist()
    wide = torch.float64 if max(a.element_size(), b.element_size()) >= 8 else torch.float32
    limit = torch.finfo(a.dtype if a.is_floating_point() else wide).max
    a, b = ((torch.view_as_real(t).flatten(1) if t.is_complex() else t).to(wide) for t in (a, b))
    ordinary = (a.abs() < limit) & b.isfinite()  # masks use the type's limit, which would swamp the scale
    misplaced = (~ordinary & _unequal(a, b)).any(1)
    a, b = a.where(ordinary, 0), b.where(ordinary, 0)
    if stated:
        relative = stated.rtol * a.abs()
        allowed = relative + stated.atol if share is None else relative.clamp(min=stated.atol)
    else:
        peak = a.abs().amax(1, keepdim=True).clamp(min=torch.finfo(wide).tiny)
        rms = peak * ((a / peak).square().sum(1, keepdim=True) / ordinary.sum(1, keepdim=True).clamp(min=1)).sqrt()
        # A lone number has no scale of its own: a sum that happens to be near zero is judged by its other steps.
        allowed = a.abs() + (torch.maximum(rms, rms.median()) if a.shape[1] < 8 else rms)
        allowed = allowed.where(allowed > 0, b.abs())
    each = ((a - b).abs() / allowed).where(a != b, 0)
    errors = each.kthvalue(max(1, needed), 1).values if share and share < 1 else each.amax(1)
    return errors.clamp(max=torch.finfo(wide).max).masked_fill(misplaced, math.inf).tolist()


def _unequal(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return (a != b) & ((a == a) | (b == b))
