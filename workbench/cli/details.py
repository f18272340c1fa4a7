from typing import Any

from workbench.lab import Lab
from workbench.records.run import Run
from workbench.views.run import run_json


def detailed_json(lab: Lab, run: Run) -> dict[str, Any]:
    return run_json(lab.runs.subject(run))


def detailed_report(lab: Lab, run: Run) -> list[Any]:
    from workbench.cli.report import print_run

    print_run(lab, run)
    return []
