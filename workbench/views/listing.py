"""Runs in a line each."""

from collections.abc import Sequence

from workbench.records.run import Run
from workbench.views import words
from workbench.views.blocks import Cell, Table


def run_table(runs: Sequence[Run]) -> Table:
    rows: list[list[Cell | str]] = [
        [
            run.id,
            f"{run.created_at.astimezone():%Y-%m-%d %H:%M %Z}",
            run.name,
            words.settings(run, brief=True),
            Cell(tags=[words.outcome(run)]),
            words.first_code(run),
            run.label,
        ]
        for run in runs
    ]
    return Table(("Id", "When", "Name", "Settings", "Result", "Findings", "Label"), rows)
