"""Sends each job of a batch to Ray, and follows it there."""

import contextlib
import os
import shlex
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec

from workbench.jobs.child import Received
from workbench.jobs.job import Job
from workbench.jobs.remote import wire
from workbench.jobs.remote.cluster import Cluster, RayError
from workbench.jobs.remote.parcel import Parcel, pack
from workbench.jobs.sink import CANCELLED, Conduct, Ending, Sink

SILENCE_LIMIT_S = 60.0
_POLL_S = 0.25
_STOP_GRACE_S = 10  # for the worker to end its children and send the rest of their recording
_ENDED = ("STOPPED", "SUCCEEDED", "FAILED")
_KEPT = "What had been recorded is kept."


class RayBatch:
    def __init__(self, url: str, jobs: Sequence[Job], stop: threading.Event) -> None:
        self._cluster, self._jobs, self._stop = Cluster(url), jobs, stop
        path = jobs[0].tasks[0].path
        self._parcel = pack(Path(path) if path else None)  # once, so that every point of a sweep runs the same source
        self._cluster.check()

    def work(self, conduct: Conduct) -> None:
        """One job waits in Ray's queue at a time. That fills the cluster, and Ray fails a job that waits too long."""
        threads = []
        for job in self._jobs:
            remote = _Remote(self._cluster, job, self._parcel, self._stop)
            threads.append(threading.Thread(target=conduct, args=(job, remote.supervise), daemon=True))
            threads[-1].start()
            remote.placed.wait()
        for thread in threads:
            thread.join()

    def abandon(self) -> None:
        """Nothing has been sent."""


class _Remote:
    def __init__(self, cluster: Cluster, job: Job, parcel: Parcel, stop: threading.Event) -> None:
        self.placed = threading.Event()  # it no longer waits for a node
        self._cluster, self._job, self._parcel, self._stop = cluster, job, parcel, stop
        self._id = f"workbench-{job.run.id}"
        self._messages = 0
        self._others: list[str] = []
        self._ending: Ending | None = None
        self._status, self._words = "PENDING", ""
        self._heard_at = time.monotonic()

    def supervise(self, sink: Sink) -> Ending:
        try:
            return self._submit_and_follow(sink) if self._is_wanted(sink) else CANCELLED
        finally:
            self.placed.set()

    def _submit_and_follow(self, sink: Sink) -> Ending:
        try:
            self._submit(sink)
            while not self._poll(sink):
                if not self._is_wanted(sink):
                    return self._cancel(sink)
            return self._ending or self._explain()
        finally:
            if not self._ending and self._status not in _ENDED:
                with contextlib.suppress(RayError):  # its own time limit ends it then
                    self._cluster.stop(self._id)

    def _submit(self, sink: Sink) -> None:
        job, home = self._job, self._parcel.home
        needs_gpu = job.run.config is None or job.run.config.needs_gpu
        # Wall clocks alone need no GPU, but where there are some the step may well use one, and must not share it.
        gpu = needs_gpu or self._cluster.has_gpus()
        sink.announce(f"Waiting for {'a GPU' if gpu else 'a CPU'} on the Ray cluster")
        tasks = [
            msgspec.structs.replace(each, path=each.path and os.path.relpath(each.path, home)) for each in job.tasks
        ]
        order = wire.Order(job.run.id, job.run.kind, tasks, job.timed, job.timeout_s, needs_gpu, str(home))
        variables = {wire.ORDER_VARIABLE: wire.pack(order), "RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_GRACE_S)}
        self._cluster.submit(self._id, _command(), self._cluster.upload(self._parcel.archive), variables, gpu=gpu)
        self._heard_at = time.monotonic()

    def _poll(self, sink: Sink) -> bool:
        """Whether there is no more to wait for."""
        started = time.monotonic()
        ended_before = self._status in _ENDED  # one more look, in case the log could not be had at the first
        with contextlib.suppress(RayError):  # only a long silence counts
            self._status, self._words = self._cluster.status(self._id)
            if self._status == "PENDING":
                self._heard_at = time.monotonic()
            else:
                self.placed.set()
                self._read(self._cluster.log(self._id), sink)
        if self._ending or ended_before or started - self._heard_at > SILENCE_LIMIT_S:
            return True
        # Ray gives a log only whole, so a long one is asked for less often.
        time.sleep(min(_POLL_S + 2 * (time.monotonic() - started), 5.0))
        return False

    def _read(self, log: str, sink: Sink) -> None:
        packed, self._others = wire.split_log(log)
        for message in map(wire.unpack_message, packed[self._messages :]):
            self._messages += 1
            self._heard_at = time.monotonic()
            if message.waiting:
                sink.announce(message.waiting)
            if message.started:
                sink.start()
            sink.take(Received(message.chunks, message.stdout, message.stderr))
            self._ending = Ending(*message.ending) if message.ending else None
        sink.flush()

    def _cancel(self, sink: Sink) -> Ending:
        if self._status != "PENDING":
            with contextlib.suppress(RayError):
                self._cluster.stop(self._id)
                until = time.monotonic() + _STOP_GRACE_S + 2
                while time.monotonic() < until and not self._poll(sink):
                    pass
        return self._ending or CANCELLED

    def _explain(self) -> Ending:
        """Of a job whose worker never said how the run ended."""
        if self._status == "STOPPED":
            return CANCELLED
        if self._status not in _ENDED:
            silence = f"Nothing came from the Ray cluster at {self._cluster.address} for {SILENCE_LIMIT_S:g} s"
            return Ending("failed", f"{silence}: its worker or its head is lost. {_KEPT}")
        words = self._words.partition(", last available logs")[0].strip().partition("\n")[0][:300].rstrip(".")
        if self._messages:
            return Ending("failed", f"Its Ray worker was lost ({words}). {_KEPT}")
        last = f" Its last output: {self._others[-1][:300]}." if self._others and "exit code" in words else ""
        hint = " The cluster's Python needs the workbench's requirements; WORKBENCH_RAY_PYTHON chooses another."
        return Ending("failed", f"Ray could not start job {self._id} ({words}).{last}{hint * bool(last)}")

    def _is_wanted(self, sink: Sink) -> bool:
        return not self._stop.is_set() and sink.is_wanted()


def _command() -> str:
    """With `exec`, so that no shell stands between Ray and the worker."""
    arguments = "-m workbench.jobs.remote.worker"
    if chosen := os.environ.get("WORKBENCH_RAY_PYTHON"):
        return f"exec {shlex.quote(chosen)} {arguments}"
    if sys.prefix == sys.base_prefix:
        return f"exec python {arguments}"
    ours = shlex.quote(sys.executable)  # a node that has this very virtual environment need not have it on PATH
    return f"[ -x {ours} ] && exec {ours} {arguments}; exec python {arguments}"
