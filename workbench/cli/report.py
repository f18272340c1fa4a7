"""Printing runs, by their views."""

from collections.abc import Sequence

from workbench.analysis.comparison import Comparison
from workbench.cli.console import show
from workbench.formats.rendering.terminal import plain, render, render_document, render_section
from workbench.lab import Lab
from workbench.records.run import Run
from workbench.views.comparison import SideBySide, comparison_view
from workbench.views.listing import run_table
from workbench.views.run import run_view
from workbench.views.sweep import sweep


def ending(run: Run) -> str:
    return f"Error: {run.error}" if run.bad_input else f"Run {run.id} {run.status}: {run.error}"


def print_run(lab: Lab, run: Run, step: str = "") -> None:
    subject = lab.runs.by_step(run.id, step) if step else lab.runs.subject(run)
    show(*[plain(ending(run))] if run.bad_input else render_document(run_view(subject)))


def print_runs(runs: Sequence[Run]) -> None:
    show(*render([run_table(runs)]))


def print_sweep(lab: Lab, points: Sequence[Run]) -> None:
    section = sweep(points, [lab.runs.subject(run).recording for run in points])
    show(*render_section(section), plain("`workbench show ID` gives a point in full.", "dim"))


def print_comparison(runs: Sequence[Run], comparison: Comparison) -> None:
    show(*render_document(comparison_view(SideBySide(runs, comparison))))
