"""Traces or watched runs side by side, by step."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.analysis.steps.changes import Change, StepComparison
from workbench.analysis.steps.wording import duration
from workbench.views.blocks import Block, Cell, Chart, Table, Tag, Text, count_cell
from workbench.views.steps import IN_GRAPHS, OUTSIDE, StepShares, duration_cell
from workbench.views.times import change

_SHOWN = 10
_WORDS = {"slower": Tag("more GPU time", "caution"), "faster": Tag("less GPU time", "good")}
_NOTE = (
    "Medians over the steps. The ratio is of the GPU's busy time, with its spread over the steps. The other times "
    "include the profiler's own."
)


def step_blocks(compared: Sequence[StepComparison], names: Mapping[str, str], letters: Sequence[str]) -> list[Block]:
    """`names` are by id, and `letters` by position."""
    blocks: list[Block] = []
    for each in compared:
        lead = f"{each.title.capitalize()}." if compared[1:] else ""
        whole = [names[times.run] for times in each.times if not times.count]
        note = _NOTE * (
            not blocks
        ) + f" No step can be told in {', '.join(whole)}: that is the whole recording." * bool(whole)
        blocks += [Text(note.strip(), lead=lead, faint=True), Chart(_shares(each, names)), _times(each, names)]
        tables = {"Kernel": each.kernels, "Operator": each.operators, "Line": [] if each.operators else each.lines}
        blocks += [_changes(title, changes, letters) for title, changes in tables.items() if changes]
    return blocks


def _shares(compared: StepComparison, names: Mapping[str, str]) -> StepShares:
    return StepShares(
        {
            names[each.run]: {
                IN_GRAPHS: each.busy_us - each.outside_graphs_us,
                OUTSIDE: each.outside_graphs_us,
                "Idle": each.idle_us,
            }
            for each in compared.times
        }
    )


def _times(compared: StepComparison, names: Mapping[str, str]) -> Table:
    rows = [
        [
            Cell(names[each.run], strong=True),
            count_cell(each.count or None),
            *map(duration_cell, (each.median_us, each.idle_us, each.outside_graphs_us)),
            duration_cell(each.busy_us, strong=True),
            _busier(change(each.against_baseline)),
        ]
        for each in compared.times
    ]
    return Table(("Run", "Steps", "A step", "Idle", "Outside graphs", "GPU busy", "Busy ÷ baseline"), rows)


def _busier(ratio: Cell) -> Cell:
    """A graphed step may keep the GPU a little busier and be far shorter, so "slower" would mislead."""
    return replace(ratio, tags=[_WORDS.get(tag.text, tag) for tag in ratio.tags])


def _changes(title: str, changes: Sequence[Change], letters: Sequence[str]) -> Table:
    rows = [
        [
            Cell(each.name or "not known"),
            Cell("in a graph" if each.in_graph else "outside"),
            *(
                cell
                for n, us in zip(each.per_step, each.time_us, strict=True)
                for cell in (count_cell(n), duration_cell(us))
            ),
            Cell("+" * (each.change_us > 0) + duration(each.change_us), number=each.change_us, strong=True)
            if letters[1:]
            else Cell(),
        ]
        for each in changes
    ]
    columns = (f"{letter}: {what}" for letter in letters for what in ("launches", "GPU time"))
    return Table((f"{title}, the largest change first", "Runs", *columns, "Change"), rows, _SHOWN)
