"""The commands that read the store and the catalogue."""

from typing import Annotated, Any, get_args

import typer

from workbench.catalogue.params import Param
from workbench.cli.console import AsJson, StepName, print_json, tell
from workbench.lab import Lab
from workbench.records.errors import BadInput
from workbench.records.events import RunKind
from workbench.records.run import Status
from workbench.records.summary import Verdict
from workbench.records.text import printable

_SHOWN = 30
_VERDICT = Param("--verdict", str, None, (*get_args(Verdict), "none"))
_KIND = Param("--kind", str, None, get_args(RunKind))
_STATUS = Param("--status", str, None, get_args(Status))


def list_runs(
    name: Annotated[str | None, typer.Option(help="Only runs of this experiment or script.")] = None,
    verdict: Annotated[str | None, typer.Option(help="Only runs with this verdict; none, for no graph.")] = None,
    finding: Annotated[str | None, typer.Option(metavar="CODE", help="Only runs with this finding.")] = None,
    kind: Annotated[str | None, typer.Option(help=f"Only runs of a kind: {', '.join(get_args(RunKind))}.")] = None,
    status: Annotated[str | None, typer.Option(help="Only runs with this status, such as failed.")] = None,
    gpu: Annotated[str | None, typer.Option(help="Only runs on this GPU, by a part of its name.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DATE", help="Only runs from then on: 2026-12-18.")] = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="Only runs from before then.")] = None,
    search: Annotated[
        str | None, typer.Option(help="Only runs whose label, notes or settings have these words.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=10**9, metavar="N", help=f"At most N; {_SHOWN} in a table by default.")
    ] = None,
    recorded: Annotated[bool, typer.Option("--recorded", help="List the recorded demo runs instead.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the stored runs, newest first."""
    from workbench.analysis.catalogue import CATALOGUE
    from workbench.cli import report

    filters: dict[str, Any] = {"name": name, "text": search, "since": since, "until": until}
    filters["verdict"] = verdict and str(_VERDICT.coerce(verdict))
    filters["status"] = status and str(_STATUS.coerce(status))
    filters["kind"] = kind and str(_KIND.coerce(kind))
    filters["finding"] = finding and str(Param("--finding", str, None, tuple(CATALOGUE)).coerce(finding))
    with Lab() as lab:
        gpus = (
            sorted({run.environment.gpu or "" for run in lab.runs.recorded()}) if recorded else lab.runs.facets().gpus
        )
        filters["gpu"] = gpu and _gpu_named(gpu, gpus)
        most = limit or (None if as_json else _SHOWN)
        runs = lab.runs.recorded(**filters)[:limit] if recorded else lab.runs.find(**filters, limit=most, offset=0)
        total = len(runs) if recorded else lab.runs.count(**filters)
    if as_json:
        return print_json([run.to_json() for run in runs])
    if not runs and any(filters.values()):
        return tell("No run matches. Leave out a filter, or search for fewer words.")
    if not runs:
        return tell("No runs. Make one with `workbench run`, or see the demos with `workbench list --recorded`.")
    report.print_runs(runs)
    if total > len(runs):
        tell(f"The newest {len(runs):,} of {total:,}. --limit shows more.")


def _gpu_named(part: str, known: list[str]) -> str:
    matches = [name for name in known if part.lower() in name.lower()]
    if len(matches) > 1 and part not in known:
        raise BadInput(f"--gpu {part} could be {' or '.join(matches)}. Give more of its name.")
    return matches[0] if len(matches) == 1 else part


def show(
    run_id: Annotated[str, typer.Argument(metavar="ID", help="A run's id, or the start of it.")],
    log: Annotated[bool, typer.Option("--log", help="Print what the run printed instead.")] = False,
    step: StepName = "",
    as_json: AsJson = False,
) -> None:
    """Show a run's verdict, findings, checks and times."""
    from workbench.cli import report
    from workbench.views.run import run_json

    with Lab() as lab:
        run = lab.runs.get(run_id)
        if as_json:
            print_json(run_json(lab.runs.by_step(run.id, step)) | ({"log": lab.runs.log(run.id)} if log else {}))
        elif log:
            print(printable(lab.runs.log(run.id).replace("\r\n", "\n").replace("\r", "\n")), end="")
        else:
            report.print_run(lab, run, step)
