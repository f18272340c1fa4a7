"""The timing lab's commands: `compare`, `rerun` and `calibrate`."""

import re
import sys
from typing import Annotated

import typer

from workbench.catalogue.settings import parse_sets
from workbench.cli.console import AsJson, StepName, print_json, show, tell
from workbench.cli.running import Label, conclude, follow, terminal_for
from workbench.lab import Lab
from workbench.records.errors import BadInput
from workbench.records.masking import masked_parameters


def compare(
    run_ids: Annotated[list[str], typer.Argument(metavar="ID ID...", help="The baseline, then the others.")],
    fail_if_slower: Annotated[
        str | None, typer.Option(metavar="PERCENT", help="Exit 1 if slower by more, such as 5%; 3 if unsure.")
    ] = None,
    methods: Annotated[
        list[str] | None, typer.Option("--method", "--methods", metavar="M[,M]", help="Compare by these only.")
    ] = None,
    step: StepName = "",
    as_json: AsJson = False,
) -> None:
    """Set runs side by side, against the first."""
    import msgspec

    from workbench.analysis.gate import Gate, gate
    from workbench.cli import report

    if len(run_ids) < 2:
        raise BadInput("Give at least two runs: the baseline first. `workbench list` shows their ids.")
    limit = None if fail_if_slower is None else _share(fail_if_slower)
    with Lab() as lab:
        runs, comparison = [lab.runs.by_step(each, step).run for each in run_ids], lab.runs.compare(run_ids, step)
    if methods:
        chosen = set(re.split(r"[,\s]+", ",".join(methods).lower())) - {""}
        if missing := chosen - (taken := {reading.timing.method for reading in comparison.readings}):
            raise BadInput(f"No run was timed by {', '.join(sorted(missing))}. They have: {', '.join(sorted(taken))}.")
        kept = [reading for reading in comparison.readings if reading.timing.method in chosen]
        comparison = msgspec.structs.replace(comparison, readings=kept)
    outcome = Gate() if limit is None else gate(runs, comparison, limit)
    if as_json:
        print_json(msgspec.structs.asdict(comparison) | msgspec.structs.asdict(outcome))
    else:
        report.print_comparison(runs, comparison)
    for doubt in outcome.doubts:
        tell(f"Cannot tell: {doubt}")
    for failure in outcome.failures:
        tell(f"Failed: {failure}")
    raise typer.Exit(outcome.exit_code)


def rerun(
    run_id: Annotated[str, typer.Argument(metavar="ID", help="A run's id, or the start of it.")],
    graph: Annotated[str | None, typer.Option(metavar="MODE", help="Another graph mode, such as off.")] = None,
    sets: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="K=V", help="Set a parameter, such as a secret that was masked."),
    ] = None,
    label: Label = "",
    as_json: AsJson = False,
) -> None:
    """Run a run again, and compare the two. It runs the experiment as it is on disk now."""
    from workbench.cli import report

    with Lab() as lab:
        before = lab.runs.get(run_id)
        if before.config is None:
            raise BadInput(f"Run {before.id} was not made from an experiment, so it has no config to run again.")
        config = before.config.model_copy(update={"params": before.config.params | parse_sets(sets or ())})
        asked = {name: _ask(name) for name in masked_parameters(config) if sys.stdin.isatty()}
        config = config.model_copy(update={"params": config.params | asked, "graph": graph or config.graph})
        tell(f"Running {config.experiment}, as it is on disk now.", dim=True)
        (after,) = follow(lab, lab.jobs.submit(config, label, terminal=terminal_for(as_json)))
        if as_json or after.status != "done":
            conclude(lab, [after], as_json=as_json)
        report.print_run(lab, after)
        show("")
        report.print_comparison([before, after], lab.runs.compare([before.id, after.id]))
    raise typer.Exit(after.exit_code)


def calibrate(label: Label = "", as_json: AsJson = False) -> None:
    """Find each timing method's floor and error on this GPU. It times kernels of known length."""
    with Lab() as lab:
        conclude(lab, follow(lab, [lab.jobs.calibrate(label)]), as_json=as_json)


def _ask(name: str) -> str:
    return str(typer.prompt(f"{name} (a secret, which was not stored)", hide_input=True, err=True))


def _share(text: str) -> float:
    if not (match := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*%\s*|\s*([1-9]\d*(?:\.\d+)?|0)\s*", text)):
        raise BadInput(f"--fail-if-slower takes a percentage, such as 5% or 0.5%, not {text!r}.")
    return float(match[1] or match[2]) / 100
