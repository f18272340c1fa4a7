"""The `workbench` command."""

import typer

from workbench.cli import authoring, browsing, comparing, demos, doctor, exchanging, planning, running, serving
from workbench.cli.console import explained

app = typer.Typer(
    help="Is all the work in the CUDA graph, is the replay right, and is it faster?",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("app")(explained(serving.serve))
app.command("run")(explained(running.run))
app.command("rerun")(explained(comparing.rerun))
app.command("new")(explained(authoring.new))
app.command("experiments")(explained(authoring.experiments))
# Everything after SCRIPT is the script's own, even what looks like an option of ours.
app.command("watch", cls=running.WatchCommand, context_settings={"allow_interspersed_args": False})(
    explained(running.watch)
)
app.command("import")(explained(exchanging.import_file))
app.command("export")(explained(exchanging.export))
app.command("list")(explained(browsing.list_runs))
app.command("show")(explained(browsing.show))
app.command("compare")(explained(comparing.compare))
app.command("plan")(explained(planning.plan))
app.command("calibrate")(explained(comparing.calibrate))
app.add_typer(demos.app, name="demo")
app.command("doctor")(explained(doctor.doctor))


def main() -> None:
    app(prog_name="workbench")
