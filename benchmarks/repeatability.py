"""The same config again and again, each run in two fresh processes, as `workbench run` makes it."""

import os
import time
from collections.abc import Iterator

import psutil

from workbench.analysis.summary import analyse
from workbench.jobs.child import Child
from workbench.jobs.job import Job, experiment_jobs
from workbench.jobs.output import Terminal
from workbench.lab import Lab
from workbench.records.recording import Recording, decode
from workbench.records.summary import Summary


def summaries(lab: Lab, name: str, count: int) -> Iterator[Summary]:
    """Children load torch side by side, which is most of a run. They take their turns only when all are at rest."""
    jobs = [
        experiment_jobs(lab.catalogue.experiment(name), lab.catalogue.resolve(name), "", Terminal())[0]
        for _ in range(count)
    ]
    at_once = max(1, min(20, 2 * (os.cpu_count() or 1)))
    for start in range(0, count, at_once):
        batch = [(job, [Child(ready=True) for _ in job.tasks]) for job in jobs[start : start + at_once]]
        try:
            wait_until_idle([child.pid for _, children in batch for child in children])
            yield from (_run(job, children) for job, children in batch)
        finally:
            for child in (child for _, children in batch for child in children):
                child.close()


def wait_until_idle(pids: list[int]) -> None:
    processes, used_s, quiet = [psutil.Process(pid) for pid in pids], -1.0, 0
    deadline = time.monotonic() + 10 + 0.6 * len(pids)  # on some hosts a waiting process is never quite still
    while quiet < 3 and time.monotonic() < deadline:
        time.sleep(0.3)
        before_s, used_s = used_s, sum(sum(process.cpu_times()[:2]) for process in processes)
        quiet = quiet + 1 if used_s - before_s < 0.05 + 0.004 * len(pids) else 0


def _run(job: Job, children: list[Child]) -> Summary:
    recording = Recording()
    for task, child in zip(job.tasks, children, strict=True):
        child.send(task)
        while child.exit_code is None:
            recording.extend(map(decode, child.receive(0.05).chunks))
        recording.extend(map(decode, child.receive(0).chunks))
    return analyse(recording)
