"""`workbench demo …`: the command-line twin of the Demos page."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from workbench.cli.console import AsJson, explained, print_json, show, tell
from workbench.files import save
from workbench.lab import Lab
from workbench.records.text import printable

app = typer.Typer(help="List, make and export demos. `workbench import` opens an exported one.", no_args_is_help=True)
_Id = Annotated[str, typer.Argument(metavar="ID", help="As `workbench demo list` gives it.")]


@app.command("list")
@explained
def list_demos(as_json: AsJson = False) -> None:
    """List the stored and the shipped demos."""
    from workbench.formats.rendering.terminal import plain, table

    with Lab() as lab:
        demos = lab.demos.all()
    if as_json:
        return print_json([{"id": demo_id, **msgspec.to_builtins(demo)} for demo_id, demo in demos.items()])
    rows = table("Id", "Steps", "Title")
    for demo_id, demo in demos.items():
        rows.add_row(plain(demo_id), plain(str(len(demo.steps))), plain(demo.title))
    show(rows)


@app.command("show")
@explained
def show_demo(demo_id: _Id) -> None:
    """Print a demo's TOML."""
    with Lab() as lab:
        print(printable(lab.demos.toml(demo_id)), end="")


@app.command()
@explained
def add(file: Annotated[str, typer.Argument(metavar="FILE", help="A demo's TOML.")]) -> None:
    """Store a demo, and print its id."""
    with Lab() as lab:
        print(demo_id := lab.demos.add(file))
    tell(f"In the app it is at /demos?demo={demo_id}")


@app.command()
@explained
def export(
    demo_id: _Id,
    output: Annotated[Path | None, typer.Option("-o", "--output", metavar="PATH", help="ID.wbz by default.")] = None,
) -> None:
    """Write a demo and its runs, with their source code, as one file."""
    with Lab() as lab:
        data = lab.exchange.export_demo(demo_id)
    output = output or Path(f"{demo_id}.wbz")
    save(output, data)
    tell(f"Wrote {output}. It includes the runs' source code. `workbench import` opens it.")


@app.command()
@explained
def delete(demo_id: _Id, yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False) -> None:
    """Delete a stored demo. Its runs stay."""
    with Lab() as lab:
        title = printable(lab.demos.get(demo_id).title)
        if (
            yes
            or lab.demos.is_shipped(demo_id)
            or typer.confirm(f"Delete the demo {title!r} for good?", abort=True, err=True)
        ):
            lab.demos.delete(demo_id)  # which refuses a shipped one
