"""A run that arrives again, with a label and notes that may differ from those that are stored."""

from typing import NamedTuple

from workbench.records.run import Run


class Merged(NamedTuple):
    label: str
    notes: str
    remark: str  # what the user is told


def both_notes(ours: str, theirs: str) -> str:
    """Ours, then each paragraph of theirs that ours lacks. Where theirs only goes on from ours, theirs."""
    if theirs.startswith(ours):
        return theirs
    known = {paragraph.strip() for paragraph in ours.split("\n\n")}
    new = [paragraph for paragraph in theirs.split("\n\n") if paragraph.strip() not in {"", *known}]
    return "\n\n".join([ours, *new]) if new and not ours.startswith(theirs) else ours


def merge(stored: Run, arrived: Run) -> Merged:
    """No text of either side is lost, and merging the same copy again changes nothing."""
    label, notes = stored.label or arrived.label, both_notes(stored.notes, arrived.notes)
    changes = ["The file's notes were added to it."] * (notes != stored.notes)
    if label != stored.label:
        changes.append(f"It now has the file's label, “{label}”.")
    elif arrived.label not in ("", label) and (line := f"Label of an imported copy: {arrived.label}") not in notes:
        notes = f"{notes}\n\n{line}" if notes else line
        changes.append(f"It keeps its label, “{label}”, and the file's, “{arrived.label}”, is in its notes.")
    name = f", as {stored.name}" * (stored.name != arrived.name)
    return Merged(label, notes, f"Run {stored.id} was already here{name}. {' '.join(changes) or 'Nothing changed.'}")
