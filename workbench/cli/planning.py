"""`workbench plan`: how the transform would split an experiment, and why."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from workbench.cli.console import AsJson, print_json, show
from workbench.cli.running import follow
from workbench.lab import Lab, Terminal
from workbench.records import plan_text as words
from workbench.records.errors import BadInput, WorkbenchError
from workbench.records.events import Regions
from workbench.records.plan import Entry, Plan

if TYPE_CHECKING:
    from rich.console import RenderableType

_STDERR = 2


def plan(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A catalogue name, a .py file or a .toml config.")],
    sets: Annotated[list[str] | None, typer.Option("--set", metavar="K=V", help="Set a parameter of build.")] = None,
    unsafe: Annotated[list[str] | None, typer.Option(metavar="OPERATOR", help="Run it eagerly: aten.sort.")] = None,
    operators: Annotated[bool, typer.Option("--operators", help="List every operator, with its memory.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the transform's regions, and why each break is there. With no GPU the plan is approximate."""
    with Lab() as lab:
        config = lab.catalogue.resolve(target, sets=sets or ())
        config = config.model_copy(update={"unsafe": (*config.unsafe, *(unsafe or ()))})
        (run,) = follow(lab, [lab.jobs.plan(config, terminal=Terminal(stdout=_STDERR, stderr=_STDERR))])
        if (regions := lab.runs.recording(run.id).last(Regions)) is None:
            raise (BadInput if run.bad_input else WorkbenchError)(run.error or f"Planning was {run.status}.")
    if as_json:
        return print_json({"id": run.id, "approximate": regions.approximate, **msgspec.to_builtins(regions.report)})
    from workbench.cli.report import plain

    entries = [entry for entry in regions.report.entries if entry.plan or entry.reason]
    show(*(part for entry in entries for part in _entry(entry, regions.approximate, operators)))
    show(plain(words.APPROXIMATE if regions.approximate else f"Captured on {run.environment.gpu}.", "dim"))
    show(plain(f"The app shows it at /regions?run={run.id}", "dim"))


def _entry(entry: Entry, approximate: bool, operators: bool) -> Iterator["RenderableType"]:
    from workbench.cli.report import plain

    yield plain(words.verdict(entry, approximate), "bold")
    yield plain(f"Key: {entry.key}")
    if entry.plan:
        yield _steps(entry.plan)
        yield plain(words.inputs(entry.plan))
        yield plain(f"Memory: {words.size(entry.plan.peak_bytes)} live at most; pool {words.size(entry.pool_bytes)}.")
    if entry.plan and operators:
        yield _operators(entry.plan)
    yield from map(plain, entry.notes)


def _steps(made: Plan) -> "RenderableType":
    from workbench.cli.report import plain, table

    rows, names = table("Step", "Where", "Why", *words.EFFECTS, right=words.EFFECTS), words.titles(made)
    for step, name in zip(made.steps, names, strict=True):
        cells = words.extent(made, step), words.why(made, step, names), *words.sizes(step.effects)
        rows.add_row(plain(name, "green" if step.graphed else "yellow"), *map(plain, cells))
    return rows


def _operators(made: Plan) -> "RenderableType":
    from workbench.cli.report import plain, table

    rows = table("Operator", "Module", "Why", *words.EFFECTS, right=words.EFFECTS)
    for op, reason, effects in zip(made.trace.ops, made.reasons, made.effects, strict=True):
        rows.add_row(*map(plain, (op, op.module, reason, *words.sizes(effects))))
    return rows
