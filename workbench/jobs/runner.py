"""Runs batches of jobs in background threads, on this machine or on a Ray cluster, and keeps their heartbeat."""

import contextlib
import signal
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from workbench.jobs.job import Job
from workbench.jobs.keeper import Keeper
from workbench.jobs.local import LocalBatch, keep_standby
from workbench.jobs.sink import Conduct, Ending, Sink, explained
from workbench.jobs.supervisor import Stop
from workbench.records.errors import StoreError, WorkbenchError
from workbench.records.run import Run

if TYPE_CHECKING:
    from workbench.store.runs import Store

_HEARTBEAT_S = 10.0


class Batch(Protocol):
    """The jobs of one submission. What can fail before anything is stored fails when it is made."""

    def work(self, conduct: Conduct) -> None:
        """Conducts every job, whatever becomes of each."""

    def abandon(self) -> None: ...


class Runner:
    def __init__(self, open_store: Callable[[], "Store"], *, keep_ready: bool = False, ray: str | None = None) -> None:
        self._open_store = open_store
        self._ray = ray
        self._batches: dict[threading.Thread, Stop] = {}
        self._keepers: dict[str, Keeper] = {}  # of live runs, and of ended ones that the store would not take
        self.standby = keep_standby(lambda: not self._batches) if keep_ready and not ray else None

    def start(self, jobs: Sequence[Job]) -> None:
        """Queues them all, and returns."""
        thread = threading.Thread(target=lambda: self._work(jobs, batch), name="workbench-jobs", daemon=True)
        self._batches[thread] = stop = Stop()
        with contextlib.ExitStack() as undo:
            undo.callback(self._batches.pop, thread)
            batch = self._batch(jobs, stop)
            undo.callback(batch.abandon)
            store = self._open_store()
            store.create(*(job.run for job in jobs))
            undo.pop_all()
        self._keepers |= {job.run.id: Keeper(job, store) for job in jobs}
        thread.start()

    def unstored(self, run_id: str) -> Run | None:
        """The run, if it has ended here and the store would not take it."""
        keeper = self._keepers.get(run_id)
        return keeper.run if keeper and keeper.run.finished else None

    def read(self, run_id: str, stored: Callable[[], Run]) -> Run:
        """The stored run, or what is known here of one that the store cannot give or did not take."""
        keeper = self._keepers.get(run_id)
        try:
            return self.unstored(run_id) or stored()
        except StoreError:
            if keeper is None:
                raise
            return keeper.run

    def stop(self, number: signal.Signals = signal.SIGINT) -> None:
        """Cancels all that was started here. It does not wait, so a signal handler may call it."""
        for stop in self._batches.copy().values():
            stop.number = stop.number if stop.is_set() else number
            stop.set()

    def close(self) -> None:
        if self.standby:
            self.standby.close()
        self.stop()
        for thread in self._batches.copy():
            if thread.is_alive():
                thread.join()

    def _batch(self, jobs: Sequence[Job], stop: threading.Event) -> Batch:
        if self._ray and jobs[0].run.kind != "watch":  # a script needs its caller's terminal and files
            from workbench.jobs.remote.batch import RayBatch

            return RayBatch(self._ray, jobs, stop)
        return LocalBatch(jobs, self.standby, stop)

    def _work(self, jobs: Sequence[Job], batch: Batch) -> None:
        ended = threading.Event()
        heart = threading.Thread(target=self._beat, args=([job.run.id for job in jobs], ended), daemon=True)
        heart.start()
        try:
            batch.work(self._conduct)
        finally:
            ended.set()
            heart.join()
            del self._batches[threading.current_thread()]

    def _conduct(self, job: Job, supervise: Callable[[Sink], Ending]) -> None:
        keeper = self._keepers[job.run.id]
        keeper.finish(explained(lambda: supervise(keeper)))
        if not keeper.run.finished:
            del self._keepers[job.run.id]

    def _beat(self, run_ids: list[str], ended: threading.Event) -> None:
        while not ended.wait(_HEARTBEAT_S):
            with contextlib.suppress(WorkbenchError):  # the keeper meets the same fault, and reports it
                self._open_store().beat(run_ids)
