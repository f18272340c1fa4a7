"""Runs jobs on this machine, one after another."""

import threading
from collections import deque
from collections.abc import Callable, Sequence

from workbench.jobs.gpu import find_gpu, gpu_problem
from workbench.jobs.job import Job
from workbench.jobs.sink import Conduct
from workbench.jobs.standby import Standby
from workbench.jobs.supervisor import Supervisor
from workbench.jobs.turn import Turn


class LocalBatch:
    def __init__(self, jobs: Sequence[Job], standby: Standby | None, stop: threading.Event) -> None:
        take_ready = standby.take if standby else lambda: None
        self._waiting = deque((job, Supervisor(job, turn_for(job), take_ready, stop)) for job in jobs)
        try:
            self._waiting[0][1].begin()
        except BaseException:
            self.abandon()
            raise

    def work(self, conduct: Conduct) -> None:
        while self._waiting:
            job, supervisor = self._waiting.popleft()
            conduct(job, supervisor.supervise)

    def abandon(self) -> None:
        self._waiting[0][1].close()


def keep_standby(is_idle: Callable[[], bool]) -> Standby | None:
    gpu = None if gpu_problem() else find_gpu()
    return Standby(gpu.uuid, is_idle) if gpu else None


def turn_for(job: Job) -> Turn | None:
    """Wall clocks alone need no GPU, but where there is one the step may well use it."""
    gpu = find_gpu() if job.timed else None
    return Turn(gpu.uuid) if gpu else None
