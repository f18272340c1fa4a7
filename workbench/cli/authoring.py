"""The commands that show the catalogue and add to it."""

from typing import Annotated

import typer

from workbench.catalogue.templates import CPU_TEMPLATE, TEMPLATES
from workbench.cli.console import AsJson, print_json, show, tell
from workbench.lab import Experiment, Lab, Param
from workbench.records.text import printable

_TEMPLATE_HELP = "; ".join(f"{name}: {use}" for name, use in TEMPLATES.items()) + "; or any experiment, to copy it."


def new(
    name: Annotated[str, typer.Argument(metavar="NAME", help="One word, such as my_step.")],
    template: Annotated[str, typer.Option("--template", "--from", metavar="T", help=_TEMPLATE_HELP)] = "step",
    as_json: AsJson = False,
) -> None:
    """Start an experiment of your own from a template. It prints the new file's path."""
    with Lab() as lab:
        experiment = lab.catalogue.new_experiment(name, template)
    if as_json:
        return print_json(_to_json(experiment))
    print(printable(str(experiment.path)))
    options = " --graph off --method wall" * (template == CPU_TEMPLATE)
    tell(f"Edit that file. Then pick {experiment.name} on the app's Run page, or run it here:")
    tell(f"  workbench run {experiment.name}{options}")


def experiments(as_json: AsJson = False) -> None:
    """List the experiments that can be run, with their parameters."""
    from workbench.formats.rendering.terminal import plain, table

    with Lab() as lab:
        found, programs = lab.catalogue.experiments(), lab.catalogue.programs()
    if as_json:
        return print_json([_to_json(each) for each in found])
    rows = table("Experiment", "What it is", "Parameters")
    rows.columns[0].no_wrap = True
    for each in found:
        about = plain(each.problem, "red") if each.problem else plain(each.description.partition("\n")[0])
        rows.add_row(plain(each.name), about, plain(" ".join(map(_usage, each.params))))
    show(rows)
    if programs:
        rows = table("Program, for `workbench watch`", "What it is")
        for each in programs:
            rows.add_row(plain(each.name), plain(each.description.partition("\n")[0]))
        show("", rows)


def _usage(param: Param) -> str:
    """The default comes first among the choices."""
    values = dict.fromkeys(value for value in (param.default, *(param.choices or ())) if value is not None)
    texts = (str(value).lower() if isinstance(value, bool) else str(value) for value in values)
    return f"{param.name}={'|'.join(texts)}"


def _to_json(experiment: Experiment) -> dict[str, object]:
    return {
        "name": experiment.name,
        "path": str(experiment.path),
        "description": experiment.description,
        "params": {param.name: param.default for param in experiment.params},
        "problem": experiment.problem,
    }
