"""The commands that start runs and follow them to their end."""

import contextlib
import os
import shutil
import signal
import time
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from workbench.cli.console import AsJson, print_json, tell
from workbench.jobs.terminal import forwarding_signals, inherited_descriptors
from workbench.lab import Lab, Terminal
from workbench.records.config import GRAPH_MODES, METHODS, ProgramConfig
from workbench.records.errors import BadInput, NoGpu
from workbench.records.run import Run

Label = Annotated[str, typer.Option(metavar="TEXT", help="A few words to find the run by.")]
_STDIN, _STDOUT, _STDERR = 0, 1, 2


def run(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A catalogue name, a .py file or a .toml config.")],
    sets: Annotated[list[str] | None, typer.Option("--set", metavar="K=V", help="Set a parameter of build.")] = None,
    graph: Annotated[str | None, typer.Option(metavar="MODE", help=f"One of {', '.join(GRAPH_MODES)}.")] = None,
    methods: Annotated[
        list[str] | None,
        typer.Option("--method", "--methods", metavar="M[,M]", help=f"Clocks, from {', '.join(METHODS)}."),
    ] = None,
    cache: Annotated[str | None, typer.Option(metavar="POLICY", help="The L2 cache: warm or cold.")] = None,
    timeout_s: Annotated[float | None, typer.Option("--timeout", metavar="SECONDS", help="The time limit.")] = None,
    no_timing: Annotated[bool, typer.Option("--no-timing", help="The verdict alone; may share the GPU.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the resolved config; needs no GPU.")] = False,
    ray: Annotated[str | None, typer.Option(metavar="URL", help="Run on this Ray cluster, by its dashboard.")] = None,
    label: Label = "",
    as_json: AsJson = False,
) -> None:
    """Check an experiment's graph, and time it against eager."""
    if no_timing and methods:
        raise BadInput("Give either --no-timing or --method, not both.")
    clocks = "" if no_timing else ",".join(methods) if methods else None
    with Lab(ray=ray) as lab:
        if program := lab.catalogue.named_program(target):
            if sets or graph or methods or cache or ray or timeout_s is not None:
                raise BadInput(
                    f"{target} names a plain program, which takes no option but --label, --json and --dry-run."
                )
            return _run_program(lab, program, label, dry_run=dry_run, as_json=as_json)
        config = lab.catalogue.resolve(
            target, sets=sets or (), graph=graph, methods=clocks, cache=cache, timeout_s=timeout_s
        )
        if dry_run and as_json:
            return print_json(config.model_dump(mode="json"))
        if dry_run:
            return print(lab.catalogue.dump_config(config), end="")
        if config.needs_gpu and (problem := lab.jobs.gpu_problem()):
            raise NoGpu(f"{problem} A step on CPU tensors still runs, with `--graph off --method wall`.")
        runs = follow(lab, lab.jobs.submit(config, label, terminal=terminal_for(as_json)))
        conclude(lab, runs, as_json=as_json, swept=list(config.sweep))


def _run_program(lab: Lab, config: ProgramConfig, label: str, *, dry_run: bool, as_json: bool) -> None:
    if dry_run:
        return print_json(config.to_toml()) if as_json else print(lab.catalogue.dump_config(config), end="")
    terminal = Terminal(_STDIN, _STDERR if as_json else _STDOUT, _STDERR)
    conclude(lab, follow(lab, [lab.jobs.submit_program(config, label, terminal=terminal)]), as_json=as_json)


class WatchCommand(TyperCommand):
    """Remembers whether `--` came before the command, which the parser drops."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)
        rest = super().parse_args(ctx, args)
        ctx.meta["dashes"] = given[: len(given) - len(ctx.params.get("command") or ())][-1:] == ["--"]
        return rest


def watch(
    context: typer.Context,
    command: Annotated[
        list[str],
        typer.Argument(metavar="SCRIPT.py [ARGS]... | -- COMMAND [ARGS]...", help="Our options come before it."),
    ],
    verify: Annotated[
        bool, typer.Option("--verify", help="Also compare replays with their code, run eagerly.")
    ] = False,
    label: Label = "",
    as_json: AsJson = False,
) -> None:
    """Audit every capture and replay of an unchanged script or command, in every process that it starts."""
    terminal = Terminal(_STDIN, _STDERR if as_json else _STDOUT, _STDERR, inherited_descriptors())
    with Lab() as lab, forwarding_signals():
        if _is_script(command[0], dashes=context.meta["dashes"]):
            run_id = lab.jobs.watch(command[0], command[1:], label, terminal=terminal, verify=verify)
        else:
            run_id = lab.jobs.watch_command(command, label, terminal=terminal, verify=verify)
        conclude(lab, follow(lab, [run_id]), as_json=as_json)


def _is_script(word: str, *, dashes: bool) -> bool:
    """A script runs under our own Python. After `--`, an executable one runs as its first line says."""
    if shutil.which(word):
        return word.endswith(".py") and not dashes
    return word.endswith(".py") or (not dashes and not os.access(word, os.X_OK) and os.path.exists(word))


def terminal_for(as_json: bool) -> Terminal:
    return Terminal(stdout=_STDERR if as_json else _STDOUT, stderr=_STDERR)


def follow(lab: Lab, run_ids: Sequence[str]) -> list[Run]:
    started = time.monotonic()
    runs = []
    with _cancelling(lab):
        for number, run_id in enumerate(run_ids, 1):
            point = f"{number}/{len(run_ids)}  " if len(run_ids) > 1 else ""
            stage = ""
            for state in lab.runs.follow(run_id):
                if state.stage != stage and not state.finished:
                    stage = state.stage
                    tell(f"{time.monotonic() - started:6.1f} s  {point}{stage}", dim=True)
            runs.append(state)
    return runs


def conclude(lab: Lab, runs: Sequence[Run], *, as_json: bool, swept: Sequence[str] = ()) -> None:
    from workbench.cli import report
    from workbench.views.run import run_json

    if as_json:
        for each in runs:
            if each.error:
                tell(report.ending(each))
        values = [run_json(lab.runs.subject(each)) for each in runs]
        print_json(values if swept else values[0])
    elif swept:
        report.print_sweep(lab, runs)
    else:
        report.print_run(lab, runs[0])
    raise typer.Exit(max(each.exit_code for each in runs))


@contextlib.contextmanager
def _cancelling(lab: Lab) -> Iterator[None]:
    """Ctrl-C, a kill or a closed terminal cancels, and what was recorded is still stored and reported."""
    # One that is ignored stays so: that is how nohup works.
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]
    before = {
        number: signal.signal(number, lambda number, _: lab.jobs.stop(signal.Signals(number))) for number in numbers
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
