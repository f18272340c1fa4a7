"""`workbench plan`: how the transform would split an experiment, and why."""

from typing import Annotated

import msgspec
import typer

from workbench.cli.console import AsJson, print_json, show
from workbench.cli.running import follow
from workbench.lab import Lab, Terminal
from workbench.records.errors import BadInput, WorkbenchError
from workbench.records.events import Regions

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
    from workbench.formats.rendering.terminal import plain, render
    from workbench.views.plan import plan_blocks

    where = "" if regions.approximate else f"Captured on {run.environment.gpu}. "
    show(*render(plan_blocks(regions, whole=True, operators=operators)))
    show(plain(f"{where}The app shows it at /regions?run={run.id}", "dim"))
