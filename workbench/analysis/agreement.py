"""Whether two twins agree: tolerances from the type, and from how far eager differs from itself."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.records.events import Agreement, Difference, HostChange, Rebinding
from workbench.records.tolerances import NOISE_CAP, NOISE_FACTOR, tolerance

MIN_STEPS = 9  # the example inputs, then eight fresh ones
_NOISE_GROWTH = 10


@dataclass(frozen=True)
class Mismatch:
    difference: Difference
    step: int  # the first beyond tolerance
    error: float
    tolerance: float

    def __str__(self) -> str:
        when = f"at step {self.step}" if self.step else "on the example inputs"
        if np.isinf(self.error):
            return f"{self.difference.name} has another shape, or NaN or infinity elsewhere, {when}."
        if self.difference.scaled:
            return f"{self.difference.name} is off by {self.error:.3g} times the stated tolerance {when}."
        if not tolerance(self.difference.dtype):
            return f"{self.difference.name} differs in {self.error:.1%} of its entries {when}."
        allowed = f"{self.tolerance:.2g} is allowed" if self.tolerance else "eager repeats itself exactly"
        return f"{self.difference.name} is off by {self.error:.3g} of its scale {when}; {allowed}."


def unreproducible(noise: Agreement | None) -> list[Difference]:
    """What eager cannot repeat well enough for replay to be judged. State counts only if it is all that there is."""
    differences = noise.differences if noise else []
    return [d for d in [d for d in differences if not d.state] or differences if _hopeless(d)]


def _hopeless(difference: Difference) -> bool:
    return bool((_errors(difference)[: None if difference.state else MIN_STEPS] > _cap(difference)).any())


def mismatches(
    agreement: Agreement | None,
    noise: Agreement | None,
    *,
    same_kernels: bool,
    causes: Sequence[HostChange | Rebinding] = (),
) -> list[Mismatch]:
    """Once a cause is known, any growth past the first step's error and the noise counts."""
    if agreement is None:
        return []
    noises = {difference.name: _errors(difference) for difference in (noise.differences if noise else [])}
    steps = min(agreement.steps, _reproducible_steps(noise))
    hopeless = {difference.name for difference in (noise.differences if noise else []) if _hopeless(difference)}
    found, returns = [], any(not difference.state for difference in agreement.differences)
    for difference in agreement.differences:
        errors = _errors(difference)[:steps]
        if difference.name in hopeless or not len(errors) or _only_kept(difference, causes, returns):
            continue
        allowed = _allowed(difference, agreement.narrowest, same_kernels)
        if causes and not difference.scaled and (same_kernels or not difference.state):
            allowed = min(allowed, NOISE_FACTOR * float(errors[0]))
        allowed = max(allowed, NOISE_FACTOR * float(noises.get(difference.name, errors[:0])[:steps].max(initial=0)))
        if len(over := np.flatnonzero((errors > allowed) | np.isinf(errors))):
            found.append(Mismatch(difference, int(over[0]), float(errors[over[0]]), allowed))
    return found


def _only_kept(difference: Difference, causes: Sequence[HostChange | Rebinding], returns: bool) -> bool:
    """A result that is stored and never read again, as in a log or a memo, differs in every graph and harms none.

    But what a step that `returns` nothing stores under a fixed name is its result.
    """
    if not returns and not re.search(r"\[#?-?\d+\]", difference.name):
        return False
    matters = (isinstance(cause, HostChange) or cause.name == difference.name for cause in causes)
    return difference.rebound and not difference.name.endswith(".grad") and not any(matters)


def _allowed(difference: Difference, narrowest: str, same_kernels: bool) -> float:
    if difference.scaled:
        return 1.0
    own = tolerance(difference.dtype, same_kernels=same_kernels)
    return max(own, tolerance(narrowest, same_kernels=False)) if own and not same_kernels else own


def _reproducible_steps(noise: Agreement | None) -> int:
    """Noise that feeds back through state grows at no steady rate, so steps after it has taken off prove nothing."""
    if noise is None:
        return np.iinfo(np.int32).max
    steps = noise.steps
    for difference in (difference for difference in noise.differences if not difference.state):
        errors = _errors(difference)
        early = errors[:MIN_STEPS].max(initial=0)
        limit = min(_cap(difference), max(_NOISE_GROWTH * early, _allowed(difference, "", True)))
        if len(over := np.flatnonzero(errors[MIN_STEPS:] > limit)):
            steps = min(steps, MIN_STEPS + int(over[0]))
    return steps


def _cap(difference: Difference) -> float:
    return 1.0 if difference.scaled else NOISE_CAP


def _errors(difference: Difference) -> NDArray[np.float64]:
    """State is not compared at every step: NaN marks the steps left out."""
    errors = np.array(difference.errors, float)
    return np.where(np.isnan(errors), 0.0, errors)
