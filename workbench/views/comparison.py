"""Runs side by side. The first is the baseline."""

import re
import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from workbench.analysis.comparison import Comparison
from workbench.analysis.words import count, listing
from workbench.records.run import Run
from workbench.views import words
from workbench.views.blocks import Block, Card, Cell, Document, Section, Table, Text, count_cell, time_cell
from workbench.views.step_changes import step_blocks
from workbench.views.times import time_blocks

MOST_COMPARED = 12  # on a page or in a report, whose tables have a column for each
_KERNELS_SHOWN = 15
_KERNELS = (
    "Of each run's graph or, where it has none, of its eager call. For a trace or a script, of one step. "
    "Launches are a mean over calls, and kernels whose counts differ come first."
)


@dataclass(frozen=True)
class SideBySide:
    runs: Sequence[Run]
    comparison: Comparison

    @property
    def letters(self) -> list[str]:
        """A short name for each run."""
        return [*string.ascii_uppercase, *map(str, range(27, len(self.runs) + 1))][: len(self.runs)]

    @property
    def names(self) -> dict[str, str]:
        """The letters by id. A run that is given twice keeps its first."""
        names: dict[str, str] = {}
        for run, letter in zip(self.runs, self.letters, strict=True):
            names.setdefault(run.id, letter)
        return names


def comparison_view(compared: SideBySide) -> Document:
    runs = compared.runs
    cards = [
        _card(run, words.joined(letter + " (baseline)" * (index == 0), run.name, run.label))
        for index, (letter, run) in enumerate(zip(compared.letters, runs, strict=True))
    ]
    sections = [section for make in SECTIONS if (section := make(compared)).blocks]
    return Document(title_of(runs), "", cards, sections)


def title_of(runs: Sequence[Run]) -> str:
    return f"{count(len(runs), 'run')} of {listing(list(dict.fromkeys(run.name for run in runs)))}"


def _card(run: Run, title: str) -> Card:
    word, tone = words.outcome(run)
    return Card(tone, word, f"{title}.", words.sentence(run), [Text(words.facts(run), faint=True)])


def warnings_card(comparison: Comparison, names: Mapping[str, str]) -> list[Block]:
    """`names` are by id."""
    lines = [
        re.sub(r"^[\w.-]+(?=[ :])", lambda m: f"Run {names[m[0]]}" if m[0] in names else m[0], each)
        for each in comparison.warnings
    ]
    return [Card("caution", "warning", text=line) for line in lines]


def setting_rows(comparison: Comparison) -> list[list[Cell | str]]:
    return [[name, *map(_setting, values)] for name, values in comparison.settings.items()]


def _setting(value: object) -> str:
    return "–" if value in (None, []) else ", ".join(value) if isinstance(value, list) else words.as_typed(value)


def _differences(compared: SideBySide) -> Section:
    rows = setting_rows(compared.comparison)
    table = [Table(["Settings that differ", *compared.letters], rows)] if rows else []
    return Section("settings", "", [*warnings_card(compared.comparison, compared.names), *table])


def _times(compared: SideBySide) -> Section:
    readings = compared.comparison.readings
    blocks = time_blocks(readings, compared.names) if readings else []
    untimed = [run for run in compared.runs if not run.summary.timings]
    if names := [compared.names[run.id] for run in untimed if run.config]:
        blocks.append(Text(f"There are no times for {listing(names)}. Run it to its end, with a timing method."))
    if names := [compared.names[run.id] for run in untimed if not run.config and not _are_all_by_step(compared)]:
        blocks.append(Text(f"There are no clock times for {listing(names)}: only an experiment is timed.", faint=True))
    return Section("times", "Times", blocks)


def _are_all_by_step(compared: SideBySide) -> bool:
    return any(len(each.times) == len(compared.runs) for each in compared.comparison.steps)


def _steps(compared: SideBySide) -> Section:
    return Section("steps", "By step", step_blocks(compared.comparison.steps, compared.names, compared.letters))


def _kernels(compared: SideBySide) -> Section:
    rows = [
        [
            Cell(kernel.name),
            *(
                cell
                for n, us in zip(kernel.per_call, kernel.total_us, strict=True)
                for cell in (count_cell(n), time_cell(us if n else None))
            ),
        ]
        for kernel in compared.comparison.kernels
        if not _are_all_by_step(compared)
    ]
    head = ["Kernel"]
    for letter, run in zip(compared.letters, compared.runs, strict=True):
        untrusted = not all(timing.trusted for timing in run.summary.timings)
        head += [f"{letter}: launches", f"{letter}: GPU time" + " (untrusted)" * untrusted]
    shown = max(_KERNELS_SHOWN, min(sum(kernel.differs for kernel in compared.comparison.kernels), 4 * _KERNELS_SHOWN))
    return Section(
        "kernels", "Kernels in one call", [Text(_KERNELS, faint=True), Table(head, rows, shown, keys=1)] if rows else []
    )


# In the order shown. One that gives no blocks is left out.
SECTIONS: tuple[Callable[[SideBySide], Section], ...] = (_differences, _times, _steps, _kernels)
