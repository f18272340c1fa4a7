"""Inputs that the replay check could not vary. A recording holds them as limits, which are written and read here."""

from collections.abc import Sequence

from workbench.analysis.words import listing
from workbench.records.events import Limit
from workbench.records.recording import Recording

SAMPLER = "Return a workbench.Workload with a sampler of valid inputs."
_TENSORS = "Not varied, so a step that ignores it would pass: "
_NUMBERS = "A graph keeps a Python number as it was captured: "


def unvaried_tensors(names: Sequence[str]) -> Limit:
    return Limit(f"{_TENSORS}{', '.join(names)}. {SAMPLER}")


def unvaried_numbers(names: Sequence[str]) -> Limit:
    return Limit(f"{_NUMBERS}{', '.join(names)}. If it changes from call to call, pass it as a GPU tensor.")


def unvaried_clause(recording: Recording) -> str:
    """What a verdict of a match must add, or nothing if every input was varied."""
    names = [
        name
        for limit in recording.all(Limit)
        for lead in (_TENSORS, _NUMBERS)
        if limit.message.startswith(lead)
        for name in limit.message.removeprefix(lead).rpartition(". ")[0].split(", ")
    ]
    if not names:
        return ""
    value = "value" if len(names) == 1 else "values"
    return f" only for the example's {value} of {listing(names)}, which could not be varied"
