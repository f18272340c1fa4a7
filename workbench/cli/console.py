"""Writing to the terminal. Results go to standard output; progress and errors go to standard error."""

import functools
import json
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, ParamSpec

import msgspec
import typer

from workbench.records.errors import WorkbenchError
from workbench.records.text import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value, and all else on standard error.")]
StepName = Annotated[
    str, typer.Option("--step", metavar="RANGE", help="The NVTX or record_function range that is one step.")
]
_P = ParamSpec("_P")
_PIPED_WIDTH = 160


def show(*parts: "RenderableType") -> None:
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)
    with console.capture() as captured:
        for part in parts:
            console.print(part)
    sys.stdout.write(re.sub(r"(?m)(?<! ) +$", "", captured.get()))  # Rich pads lines to the width
    sys.stdout.flush()


def tell(message: str, *, dim: bool = False) -> None:
    typer.secho(printable(message), err=True, dim=dim or None)


def print_json(value: object) -> None:
    # msgspec writes null for NaN and infinity, which JSON lacks.
    print(json.dumps(msgspec.json.decode(msgspec.json.encode(value)), indent=2))


def explained(command: Callable[_P, None]) -> Callable[_P, None]:
    """Makes our errors one message and an exit code, with no traceback."""

    @functools.wraps(command)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> None:
        try:
            command(*args, **kwargs)
        except WorkbenchError as error:
            tell(f"Error: {error}")
            if kwargs.get("as_json"):
                print_json({"error": printable(str(error))})
            raise typer.Exit(error.exit_code) from None

    return wrapper
