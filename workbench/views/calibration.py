"""A calibration: which timing method to believe, and each one's floor and error."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.analysis.calibration import BELIEVED_WITHIN, Calibrated, believable_from_us, calibration, excess
from workbench.analysis.methods import METHOD_NOTES
from workbench.analysis.words import listing
from workbench.records.recording import Recording
from workbench.views.blocks import Beside, Block, Card, Cell, Chart, Section, Table, Text, time_cell
from workbench.views.subject import Subject

_WAYS = {"eager": "launched directly", "capture": "replayed from a graph"}
_FLOOR = (
    "The floor is the reading for a kernel that does nothing. Each other column is the reading less the time for "
    "which the kernel spun, in µs. That includes the kernel's own start and end, of about 1 µs."
)


@dataclass(frozen=True)
class Errors:
    rows: Sequence[Calibrated]
    range_us: tuple[float, float]  # of the axis, which charts side by side share


def clocks(subject: Subject) -> Section:
    return Section("calibration", "Which method to believe", calibration_blocks(subject.recording))


def calibration_blocks(recording: Recording) -> list[Block]:
    if not (rows := calibration(recording)):
        return []
    errors_us = [0.0, *(point.error_us for row in rows for point in row.points)]
    by_way = {way: own for mode, way in _WAYS.items() if (own := [row for row in rows if row.mode == mode])}
    charts: list[list[Block]] = [
        [Text(lead=f"A kernel {way}"), Chart(Errors(own, (min(errors_us), max(errors_us))), half=True)]
        for way, own in by_way.items()
    ]
    advice = [Card("info", text=_advice(own)) for own in [by_way.get(_WAYS["eager"])] if own]
    return [*advice, Beside(charts), *(_errors(own, way) for way, own in by_way.items()), Text(_FLOOR, faint=True)]


def advice_for(recording: Recording, length_us: float) -> str:
    """One sentence, for a kernel of this length that is launched directly."""
    excesses = sorted(
        excess([row for row in calibration(recording) if row.mode == "eager"], length_us).items(),
        key=lambda pair: abs(pair[1]),
    )
    if not excesses:
        return ""
    good = [method for method, share in excesses if abs(share) <= BELIEVED_WITHIN]
    bad = [f"`{method}` by {share:+.0%}" for method, share in excesses if method not in good]
    believe = f"believe {_names(good)}" if good else f"no method is within {BELIEVED_WITHIN:.0%}"
    return f"For a kernel of {length_us:g} µs, {believe}{f'; the others are off: {listing(bad, 9)}' if bad else ''}."


def _advice(rows: Sequence[Calibrated]) -> str:
    groups: dict[float | None, list[str]] = {}
    for method, from_us in sorted(believable_from_us(rows).items(), key=lambda pair: (pair[1] is None, pair[1] or 0)):
        groups.setdefault(from_us, []).append(method)
    longest_us = max(point.spin_us for row in rows for point in row.points)
    reach = {0: "at any length", None: f"only beyond {longest_us:g} µs"}
    parts = [f"{_names(methods)} {reach.get(us) or f'from {us:g} µs up'}" for us, methods in groups.items()]  # type: ignore[arg-type]
    return f"To time one kernel within {BELIEVED_WITHIN:.0%}, believe {'; '.join(parts)}."


def _names(methods: Sequence[str]) -> str:
    return listing([f"`{method}`" for method in methods], len(methods))


def _errors(rows: Sequence[Calibrated], way: str) -> Table:
    spins_us = sorted({point.spin_us for row in rows for point in row.points} - {0})
    order, cells = list(dict.fromkeys([*METHOD_NOTES, *(row.method for row in rows)])), []
    for row in sorted(rows, key=lambda row: order.index(row.method)):
        errors = {point.spin_us: Cell(f"{point.error_us:+.2f}", number=point.error_us) for point in row.points}
        note = METHOD_NOTES.get(row.method) if row.mode == "eager" else None
        method = Cell(row.method, strong=True, help=f"{note.includes} {note.believe}" if note else "")
        cells.append([method, time_cell(row.floor_us, strong=True), *(errors.get(us, Cell()) for us in spins_us)])
    return Table((f"Method, {way}", "Floor", *(f"{us:g} µs" for us in spins_us)), cells, keys=1)
