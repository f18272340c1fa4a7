"""A Ray job's entry point: supervises one run on the node that Ray chose, under the run's own time limit."""

import os
import signal
import sys
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from workbench.jobs import gpu
from workbench.jobs.job import Job
from workbench.jobs.local import turn_for
from workbench.jobs.output import MAX_LOG_BYTES, Log
from workbench.jobs.remote import wire
from workbench.jobs.sink import CANCELLED, Ending, Sink, explained, rewritten, rewritten_output
from workbench.jobs.supervisor import Supervisor
from workbench.records.events import Event, Failure, Site, Source
from workbench.records.run import Run
from workbench.records.secrets import hide

_SIGN_OF_LIFE_S = 2.0
_LIVE_OUTPUT_BYTES = 4 * MAX_LOG_BYTES  # beyond this only the end is sent, at the end
_PATHS: dict[type[Event], str] = {Site: "file", Source: "path", Failure: "message"}


class _Printer(Sink):
    def __init__(self, source: Path, home: str) -> None:
        self._source, self._home = f"{source}/", os.path.join(home, "")
        self._next = wire.Message()
        self._sent_at = 0.0
        self._printed = 0
        self._overflow = Log()

    def announce(self, stage: str) -> None:
        self._next.waiting = stage

    def start(self) -> bool:
        self._next.started = True
        return True

    def is_wanted(self) -> bool:
        self.flush()  # the one call that a supervisor also makes while it waits for the GPU
        return True

    def flush(self) -> None:
        if self._next != wire.Message() or time.monotonic() - self._sent_at > _SIGN_OF_LIFE_S:
            sys.stdout.write(wire.to_line(self._next))
            sys.stdout.flush()
            self._next, self._sent_at = wire.Message(), time.monotonic()

    def finish(self, ending: Ending) -> None:
        self._next.stderr += self._for_caller(self._overflow.text()).encode()
        self._next.ending = (ending.status, ending.error and self._for_caller(ending.error))
        self.flush()

    def _add(self, chunk: bytes) -> None:
        self._next.chunks.append(chunk)

    def _print(self, stdout: bytes, stderr: bytes) -> None:
        self._printed += len(stdout) + len(stderr)
        if self._printed > _LIVE_OUTPUT_BYTES:
            self._overflow.write(stdout + stderr)
        else:
            self._next.stdout += rewritten_output(stdout, self._for_caller)
            self._next.stderr += rewritten_output(stderr, self._for_caller)

    def _edit(self, event: Event) -> Event:
        return super()._edit(rewritten(event, _PATHS, self._at_home))

    def _at_home(self, text: str) -> str:
        """A finding must name a file that the caller can open."""
        return text.replace(self._source, self._home)

    def _for_caller(self, text: str) -> str:
        return hide(self._at_home(text))


def main() -> None:
    order = wire.unpack_order(os.environ.pop(wire.ORDER_VARIABLE))
    source, stop = Path(wire.SOURCE_FOLDER).resolve(), threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stop.set())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})  # Ray blocks it, and children would inherit that
    printer = _Printer(source, order.home)
    ending = explained(lambda: _supervise(order, source, printer, stop))
    # Ray signals the children too, so one may have died of it before the supervisor saw the request.
    printer.finish(CANCELLED if stop.is_set() and ending.status != "done" else ending)


def _supervise(order: wire.Order, source: Path, sink: Sink, stop: threading.Event) -> Ending:
    if order.needs_gpu and (problem := gpu.gpu_problem()):
        return Ending("failed", f"The Ray worker cannot run it. {problem}")
    source.mkdir(exist_ok=True)
    os.chdir(source)
    tasks = [msgspec.structs.replace(task, path=task.path and str(source / task.path)) for task in order.tasks]
    job = Job(Run(order.run_id, order.kind, "", "queued", datetime.now(UTC)), tasks, order.timed, order.timeout_s)
    return Supervisor(job, turn_for(job), lambda: None, stop).supervise(sink)


if __name__ == "__main__":
    main()
