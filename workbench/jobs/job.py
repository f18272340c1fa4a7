"""A run that is yet to be made, and the tasks that its children get."""

import re
import secrets
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from workbench.catalogue.experiments import Experiment
from workbench.jobs.output import Terminal
from workbench.records.config import Config
from workbench.records.errors import BadInput
from workbench.records.masking import masked_parameters
from workbench.records.run import Run
from workbench.records.task import Task

CALIBRATION_TIMEOUT_S = 600.0


@dataclass(frozen=True)
class Job:
    run: Run
    tasks: list[Task]  # one for each child; the next begins when the last has exited 0
    timed: bool
    timeout_s: float | None
    terminal: Terminal = field(default_factory=Terminal)


def new_id() -> str:
    return secrets.token_hex(6)


def experiment_jobs(experiment: Experiment, config: Config, label: str, terminal: Terminal) -> list[Job]:
    _check_unmasked(config)
    now = datetime.now(UTC)
    sweep = new_id() if config.sweep else None
    jobs = []
    for index, point in enumerate(config.points()):
        created_at = now + timedelta(microseconds=index)  # keeps a sweep's points in order
        run = Run(new_id(), "experiment", experiment.short_name, "queued", created_at, None, point, (), sweep, label)
        path, settings = str(experiment.path), point.model_dump(mode="json")
        tasks = [Task("experiment", "traced", path, settings)]
        if any(method != "cupti" for method in point.methods):
            tasks.append(Task("experiment", "clocks", path, settings))
        jobs.append(Job(run, tasks, bool(point.methods), point.timeout_s, terminal))
    return jobs


def plan_job(experiment: Experiment, config: Config, terminal: Terminal) -> Job:
    _check_unmasked(config)
    run = Run(new_id(), "experiment", experiment.short_name, "queued", datetime.now(UTC), config=config, label="plan")
    task = Task("plan", path=str(experiment.path), config=config.model_dump(mode="json"))
    return Job(run, [task], False, config.timeout_s, terminal)


def watch_job(command: Sequence[str], label: str, terminal: Terminal, *, is_script: bool, verify: bool = False) -> Job:
    """A script's path stays as it was typed, since that is its `sys.argv[0]`."""
    run = Run(new_id(), "watch", _name(command), "queued", datetime.now(UTC), command=tuple(command), label=label)
    python = [sys.executable, *["--"] * command[0].startswith("-")] if is_script else []
    task = Task(
        "watch",
        path=command[0] if is_script else "",
        arguments=[*python, *command],
        verify=verify,
        descriptors=list(terminal.others),
    )
    return Job(run, [task], False, None, terminal)


def calibration_job(label: str, terminal: Terminal) -> Job:
    run = Run(new_id(), "calibration", "calibration", "queued", datetime.now(UTC), label=label)
    tasks = [Task("calibration", "traced"), Task("calibration", "clocks")]
    return Job(run, tasks, True, CALIBRATION_TIMEOUT_S, terminal)


def _check_unmasked(config: Config) -> None:
    if names := masked_parameters(config):
        raise BadInput(f"{names[0]} is a secret, so its value was not stored. Give it again: --set {names[0]}=VALUE.")


def _name(command: Sequence[str]) -> str:
    """What a launcher such as python or torchrun runs, or else the program."""
    scripts = (Path(word).name for word in command if re.fullmatch(r"[^-\s][^\s=]*\.py", word))
    module = command[2] if len(command) > 2 and command[1] == "-m" else None
    return next(scripts, module or Path(command[0]).name)
