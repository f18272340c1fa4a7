"""Starting runs. Each call returns at once; `Runs.wait` follows a run to its end."""

import os
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path

from workbench.catalogue import configs, experiments, programs
from workbench.catalogue.params import is_unicode
from workbench.jobs import gpu
from workbench.jobs.job import Job, calibration_job, experiment_jobs, plan_job, watch_job
from workbench.jobs.output import Terminal
from workbench.jobs.runner import Runner
from workbench.lab.access import Access, Part, writes
from workbench.lab.catalogue import Catalogue
from workbench.records import secrets
from workbench.records.config import Config, ProgramConfig
from workbench.records.errors import BadInput, NoGpu

_LOG_ONLY = Terminal()
_CALLERS_OWN = Terminal(stdin=0, stdout=1, stderr=2)


class Jobs(Part):
    def __init__(self, access: Access, catalogue: Catalogue, runner: Runner, remote: bool) -> None:
        super().__init__(access)
        self.remote = remote
        self._catalogue, self._runner = catalogue, runner

    def gpu_problem(self) -> str | None:
        """Why GPU work cannot run here, and what to do about it."""
        return None if self.remote else gpu.gpu_problem()

    def watch_problem(self) -> str | None:
        """The same for a watched program, which always runs on this machine."""
        return gpu.gpu_problem(with_torch=False)

    @writes
    def submit(self, config: Config, label: str = "", *, terminal: Terminal = _LOG_ONLY) -> list[str]:
        """Starts one run for each point of the sweep, one after another, and returns their ids at once."""
        self._catalogue.check_offered(config.experiment)
        experiment, config = configs.checked(config)
        if config.needs_gpu:
            self._require_gpu()
        elif not self.remote and not gpu.is_installed("torch"):
            raise NoGpu("Running an experiment needs torch, even on the CPU. Install it with `pip install torch`.")
        return self._start(experiment_jobs(experiment, config, label, terminal))

    @writes
    def submit_program(self, config: ProgramConfig, label: str = "", *, terminal: Terminal = _LOG_ONLY) -> str:
        """Watches the program, under our own Python."""
        self._catalogue.check_offered(config.program)
        if any(secrets.MASK in argument for argument in config.arguments):
            raise BadInput(f"An argument is a secret, which was not stored. Give it again, in place of {secrets.MASK}.")
        command = [str(programs.find_program(config.program, Path()).path), *config.arguments]
        return self._watch(command, label, terminal, is_script=True, verify=config.verify)

    @writes
    def plan(self, config: Config, *, terminal: Terminal = _LOG_ONLY) -> str:
        """Starts a run that only records the transform's plan, for a sweep's first point. It needs no GPU."""
        self._catalogue.check_offered(config.experiment)
        experiment, config = configs.checked(config.points()[0].model_copy(update={"graph": "regions", "methods": ()}))
        if not self.remote and not gpu.is_installed("torch"):
            raise NoGpu("Planning runs the experiment, which needs torch. Install it with `pip install torch`.")
        return self._start([plan_job(experiment, config, terminal)])[0]

    @writes
    def watch(
        self,
        script: str | os.PathLike[str],
        arguments: Sequence[str] = (),
        label: str = "",
        *,
        terminal: Terminal = _CALLERS_OWN,
        verify: bool = False,
    ) -> str:
        self._catalogue.check_offered(script := os.path.expanduser(script))
        experiments.parse_source(experiments.absolute(script))
        return self._watch([script, *arguments], label, terminal, is_script=True, verify=verify)

    @writes
    def watch_command(
        self, command: Sequence[str], label: str = "", *, terminal: Terminal = _CALLERS_OWN, verify: bool = False
    ) -> str:
        self._catalogue.check_offered(command[0])
        if not shutil.which(command[0]):
            hint = f" For the file in this folder, write ./{command[0]}." * (
                shutil.which(f"./{command[0]}") is not None
            )
            problem = "is not executable" if "/" in command[0] and os.path.exists(command[0]) else "was not found"
            raise BadInput(f"The command {command[0]!r} {problem}.{hint}")
        return self._watch(command, label, terminal, is_script=False, verify=verify)

    @writes
    def calibrate(self, label: str = "", *, terminal: Terminal = _LOG_ONLY) -> str:
        self._require_gpu()
        return self._start([calibration_job(label, terminal)])[0]

    def stop(self, number: signal.Signals = signal.SIGINT) -> None:
        """Cancels every run that this Lab started, without waiting. A signal handler may call it."""
        self._runner.stop(number)

    def _start(self, jobs: Sequence[Job]) -> list[str]:
        self._runner.start(jobs)
        return [job.run.id for job in jobs]

    def _require_gpu(self) -> None:
        if not self.remote:  # else the worker checks its own
            gpu.require_gpu()

    def _watch(self, command: Sequence[str], label: str, terminal: Terminal, *, is_script: bool, verify: bool) -> str:
        if not all(map(is_unicode, command)):
            raise BadInput("An argument of the command is not valid UTF-8.")
        gpu.require_gpu(with_torch=False)
        return self._start([watch_job(command, label, terminal, is_script=is_script, verify=verify)])[0]
