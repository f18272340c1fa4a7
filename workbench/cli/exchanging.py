"""The commands that bring files in and send runs out."""

import sys
from typing import Annotated

import typer

from workbench.catalogue.experiments import absolute
from workbench.cli.console import AsJson, StepName, print_json, tell
from workbench.files import save
from workbench.formats.exports.kinds import EXPORT_FORMATS, format_by_suffix
from workbench.lab import Lab
from workbench.records.errors import BadInput


def import_file(
    files: Annotated[
        list[str],
        typer.Argument(metavar="FILE...", help="torch.profiler traces, Nsight exports, a folder of them, or bundles."),
    ],
    step: StepName = "",
    as_json: AsJson = False,
) -> None:
    """Store and analyse traces, as one run, or a bundle. It needs no GPU, and runs nothing."""
    from workbench.cli import report

    with Lab() as lab:
        runs = lab.exchange.import_files(files, step)
        for remark in runs.remarks.values():
            tell(remark)
        if demo_id := runs.demo_id:
            tell(f"To play its demo, start `workbench app` and open /demos?demo={demo_id}")
        if as_json:
            print_json(runs[0].to_json() if len(runs) == 1 else [run.to_json() for run in runs])
        elif len(runs) == 1:
            report.print_run(lab, runs[0])
        else:
            report.print_runs(runs)


def export(
    run_ids: Annotated[list[str], typer.Argument(metavar="ID...", help="Runs' ids, or the start of each.")],
    output: Annotated[str, typer.Option("--output", "-o", metavar="PATH", help="The file, or - for standard output.")],
    kind: Annotated[
        str | None,
        typer.Option("--format", "-f", metavar="F", help=f"One of {', '.join(EXPORT_FORMATS)}; else by PATH's suffix."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Write runs to a file. A bundle and an HTML report include your source code."""
    if as_json and output == "-":
        raise BadInput("Standard output cannot hold both --json and the export. Give -o a file.")
    with Lab() as lab:
        kind = lab.exchange.export_format(kind or format_by_suffix(output, "--format"))
        data = lab.exchange.export(run_ids, kind)
    if output == "-":
        sys.stdout.buffer.write(data)
    else:
        save(absolute(output), data)
    holds = EXPORT_FORMATS[kind].holds
    tell(f"Wrote {len(data):,} bytes to {'standard output' if output == '-' else output}. It holds {holds}.")
    if as_json:
        print_json({"path": str(absolute(output)), "format": kind, "bytes": len(data), "holds": holds})
