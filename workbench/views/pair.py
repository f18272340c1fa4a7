"""Before and after: two runs of one experiment, in brief."""

from collections.abc import Mapping

from workbench.analysis.comparison import Comparison, Reading, main_mode
from workbench.analysis.timings import EAGER, REPLAY_ALONE
from workbench.records.run import Run
from workbench.views import words
from workbench.views.blocks import Beside, Block, Card, Cell, Table, Text, time_cell
from workbench.views.comparison import setting_rows, warnings_card
from workbench.views.times import change

_WHOLE_CALLS = "`regions` and `reduce-overhead` always copy their inputs, so only whole calls are compared."


def pair_blocks(sides: Mapping[str, Run], comparison: Comparison, shown_id: str) -> list[Block]:
    """`sides` has the two runs by their titles, in the comparison's order."""
    cards = [[_side(title + " (this run)" * (run.id == shown_id), run)] for title, run in sides.items()]
    blocks = [Beside(cards), *warnings_card(comparison, {run.id: f"“{title}”" for title, run in sides.items()})]
    first, second = (
        {r.timing.method: r for r in comparison.readings if (r.run, r.timing.mode) == (run.id, main_mode(run))}
        for run in sides.values()
    )
    alone = any(main_mode(run) in REPLAY_ALONE for run in sides.values())
    label = "Without input copies, by {}" if alone else "One call, by {}"
    rows = [row for name in sorted(first, reverse=True) for row in _with_copies(first[name], second.get(name))]
    if alone and any(main_mode(run) not in (EAGER, *REPLAY_ALONE) for run in sides.values()):
        blocks.append(Text(_WHOLE_CALLS, faint=True))
    else:
        rows += [[label.format(name), *_times(first.get(name), second.get(name))] for name in first | second]
    rows += [[*row, ""] for row in setting_rows(comparison)]
    return [*blocks, Table(["", *sides, "Time ÷ before"], rows)]


def _side(title: str, run: Run) -> Card:
    word, tone = words.outcome(run)
    facts = words.joined(words.provenance(run), run.label, words.codes(run))
    return Card(tone, word, title, body=[Text(words.sentence(run)), Text(facts, faint=True)])


def _with_copies(before: Reading, after: Reading | None) -> list[list[Cell | str]]:
    """What the verdicts speak of. A side with no such time copies nothing, or has its copies in its call."""
    if not (after and (before.with_copies_us or after.with_copies_us)):
        return []
    old_us, new_us = (each.with_copies_us or each.timing.median_us for each in (before, after))
    title = Cell(f"A whole call, by {after.timing.method}", strong=True)
    return [[title, _time(before, old_us), _time(after, new_us), _change(after, new_us / old_us, with_copies=True)]]


def _times(before: Reading | None, after: Reading | None) -> list[Cell]:
    if not (before and after and before.timing.median_us):
        return [_time(before), _time(after), Cell()]
    ratio = _change(after, after.timing.median_us / before.timing.median_us, with_copies=False)
    return [_time(before), _time(after), ratio]


def _change(after: Reading, value: float, *, with_copies: bool) -> Cell:
    """Only the row that the comparison goes by gets its outcome and interval."""
    if after.against_baseline is None:
        return Cell()
    return change(after.against_baseline) if after.ratio_has_copies == with_copies else Cell(words.times(value))


def _time(reading: Reading | None, other_us: float | None = None) -> Cell:
    if reading is None:
        return Cell("not timed")
    return time_cell(other_us or reading.timing.median_us, trusted=reading.timing.trusted, strong=True)
