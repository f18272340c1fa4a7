"""Measures how far two histories are apart. Whether that is too far is for the analysis."""

import math
from collections.abc import Sequence

import torch

from workbench.graphs.state.compare import Stated, Tolerances, row_errors, same_bits
from workbench.graphs.state.tensors import as_bits, dtype_name
from workbench.probe.check.twins import History, Observation
from workbench.records.errors import BadInput
from workbench.records.events import Difference
from workbench.records.workload import Workload

_MOST_STATE = 32
_BATCH_ENTRIES = 1 << 24


def tolerances(workload: Workload, *, of_reference: bool = False) -> Tolerances:
    share = workload.matched_ratio if of_reference else None
    if workload.rtol is None and workload.atol is None:
        if share is not None:
            raise BadInput("A Workload with matched_ratio needs rtol or atol, to say which entries match.")
        return None
    if share is not None and not 0 < share <= 1:
        raise BadInput(f"matched_ratio is a share above 0 and up to 1, not {share}.")
    return Stated(workload.rtol or 0.0, workload.atol or 0.0, share)


def compare(expected: History, got: History, stated: Tolerances) -> list[Difference]:
    differences = compare_steps(expected.steps, got.steps, stated)
    if len(expected.steps) == len(got.steps) and not (expected.error or got.error):
        differences += _compare_state(expected, got, stated)
    return differences


def compare_steps(expected: Sequence[Observation], got: Sequence[Observation], stated: Tolerances) -> list[Difference]:
    """Over the steps that both took. A tensor that is the same throughout has no errors listed."""
    steps, differences = min(len(expected), len(got)), []
    for name in dict.fromkeys(name for step in (*expected[:steps], *got[:steps]) for name in step):
        sides = [[step.get(name) for step in side[:steps]] for side in (expected, got)]
        errors = _series(sides[0], sides[1], stated)
        dtype = min((t.dtype for side in sides for t in side if t is not None), key=_precision)
        moved = (moves(sides[0]), moves(sides[1])) if any(errors) else (False, False)
        differences.append(_difference(name, dtype, errors if any(errors) else [], stated, moved=moved))
    return differences


def against_reference(history: History, stated: Tolerances) -> list[Difference]:
    """Outputs are paired in order, since a reference need not nest them alike."""
    expected, got = [], []
    for wanted, step in zip(history.expected, history.steps, strict=False):
        names = [name for name in step if name.startswith("output")]
        outputs = [name for name in wanted if name.startswith("output")]
        renamed = {} if set(outputs) <= set(names) else dict(zip(outputs, names, strict=False))
        expected.append({renamed.get(name, name): tensor for name, tensor in wanted.items()})
        got.append({name: tensor for name, tensor in step.items() if name in expected[-1]})
    return compare_steps(expected, got, stated)


def narrowest(observations: Sequence[Observation]) -> str:
    types = [tensor.dtype for step in observations for tensor in step.values() if tensor.is_floating_point()]
    return dtype_name(min(types, key=_precision)) if types else ""


def _precision(dtype: torch.dtype) -> float:
    return -torch.finfo(dtype).eps if dtype.is_floating_point or dtype.is_complex else 0.0


def _compare_state(expected: History, got: History, stated: Tolerances) -> list[Difference]:
    """Only entries that either twin wrote: the rest of a scratch buffer is whatever its memory held before."""
    found, rebound = [], expected.rebound | got.rebound
    for name in sorted(expected.state_names & got.state_names & (expected.state.keys() | got.state.keys())):
        if name in expected.state and name in got.state:
            (a_then, a), (b_then, b) = expected.state[name], got.state[name]
        else:  # untouched in one twin, which therefore still holds what both began with
            then, now = expected.state.get(name) or got.state[name]
            a_then, b_then, (a, b) = then, then, (now, then) if name in expected.state else (then, now)
        if a.shape == b.shape == a_then.shape == b_then.shape and a.dtype == b.dtype == a_then.dtype:
            written = _rewritten(a_then, a) | _rewritten(b_then, b)
            a, b = (as_bits(t).view(-1, t.element_size())[written].view(t.dtype).flatten() for t in (a, b))
        if error := _series([a], [b], stated)[0]:
            errors = [math.nan] * (len(expected.steps) - 1) + [error]
            found.append(_difference(name, a.dtype, errors, stated, state=True, rebound=name in rebound))
    return sorted(found, key=lambda difference: -difference.errors[-1])[:_MOST_STATE]


def _rewritten(then: torch.Tensor, now: torch.Tensor) -> torch.Tensor:
    return (as_bits(then) != as_bits(now)).view(-1, now.element_size()).any(1)


def _difference(name: str, dtype: torch.dtype, errors: list[float], stated: Tolerances, **more: object) -> Difference:
    scaled = stated is not None and (dtype.is_floating_point or dtype.is_complex)
    return Difference(name, dtype_name(dtype), errors, scaled, **more)  # type: ignore[arg-type]


def moves(series: Sequence[torch.Tensor | None]) -> bool:
    """Over the steps with fresh inputs."""
    known = [tensor for tensor in series[1:] if tensor is not None]
    return any(not same_bits(known[0], tensor) for tensor in known[1:])


def _series(
    expected: Sequence[torch.Tensor | None], got: Sequence[torch.Tensor | None], stated: Tolerances
) -> list[float]:
    """An error for each step. Steps of one shape are measured together, since a thousand may be asked for."""
    errors = [0.0 if a is b else math.inf for a, b in zip(expected, got, strict=True)]
    alike: dict[tuple[object, ...], list[tuple[int, torch.Tensor, torch.Tensor]]] = {}
    for step, (a, b) in enumerate(zip(expected, got, strict=True)):
        if a is not None and b is not None and a.shape == b.shape:
            alike.setdefault((a.shape, a.dtype, b.dtype, a.device, b.device), []).append((step, a, b))
    for pairs in alike.values():
        size = max(1, _BATCH_ENTRIES // max(1, pairs[0][1].numel()))
        for start in range(0, len(pairs), size):
            steps, left, right = zip(*pairs[start : start + size], strict=True)
            device = left[0].device if left[0].is_cuda else right[0].device
            a, b = (torch.stack([t.reshape(-1) for t in side]).to(device) for side in (left, right))
            for step, error in zip(steps, row_errors(a, b, stated), strict=True):
                errors[step] = error
    return errors
