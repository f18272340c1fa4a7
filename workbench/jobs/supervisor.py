"""Takes one job's children from their start to their end, and passes what they emit to a sink."""

import signal
import threading
import time
from collections.abc import Callable

import msgspec

from workbench.jobs.child import Child
from workbench.jobs.job import Job
from workbench.jobs.output import Log
from workbench.jobs.sink import CANCELLED, Ending, Sink
from workbench.jobs.turn import Turn

WAITING = "Waiting for another timed run on this GPU to end"
_TICK_S = 0.02
_FLUSH_S = 0.08
# SIGINT first: Python then unwinds, so the child flushes its recording and the log shows where it was.
_PERSUASION: tuple[tuple[signal.Signals, float], ...] = ((signal.SIGINT, 2.0), (signal.SIGTERM, 0.5))
_PERSUASION_OF_A_PROGRAM = ((signal.SIGINT, 15.0), (signal.SIGTERM, 3.0))  # a server takes a while to shut down


class Stop(threading.Event):
    """A watched program is given the signal that stopped us, since its handlers may tell them apart."""

    number = signal.SIGINT


class Supervisor:
    def __init__(self, job: Job, turn: Turn | None, take_ready: Callable[[], Child | None], stop: threading.Event):
        self._job = job
        self._turn = turn
        self._take_ready = take_ready
        self._stop = stop
        self._children: list[Child] = []
        self._deadline = float("inf")
        self._log = Log()
        self._is_program = job.run.kind == "watch"  # the user's own, whose background jobs are its own affair

    def begin(self) -> bool:
        """Starts the children, if it is this job's turn. It needs no store, so torch can load while that opens."""
        if self._children:
            return True
        if self._turn and not self._turn.take():
            return False
        first, *later = self._job.tasks
        terminal = self._job.terminal
        # A watched command has the caller's streams, and its watcher needs no torch.
        ready = self._take_ready() if first.kind != "watch" and terminal.stdin is None else None
        self._children.append(ready or Child(terminal=terminal))
        self._children[0].send(first)
        self._children.extend(Child(ready=True) for _ in later)
        if self._job.timeout_s is not None:
            self._deadline = time.monotonic() + self._job.timeout_s
        return True

    def supervise(self, sink: Sink) -> Ending:
        try:
            return self._run(sink) if self._wait_for_turn(sink) and sink.start() else CANCELLED
        finally:
            self.close()

    def close(self) -> None:
        for child in self._children:
            child.close(spare_rest=self._is_program)
        if self._turn:
            self._turn.release()

    def _wait_for_turn(self, sink: Sink) -> bool:
        said = False
        while self._is_wanted(sink):
            if self.begin():
                return True
            if not said:
                sink.announce(WAITING)
                said = True
            self._stop.wait(0.1)
        return False

    def _run(self, sink: Sink) -> Ending:
        for index, child in enumerate(self._children):
            if index:
                child.send(msgspec.structs.replace(self._job.tasks[index], uncapturable=sink.uncapturable))
            if ending := self._follow(child, sink):
                self._persuade(child, sink)
            self._collect(child, sink, 0)  # what it left in the pipes
            if ending:
                return ending
            if sink.failed:  # the child has said why
                return Ending("failed")
            if child.exit_code or not child.finished:
                return Ending("failed", _describe_exit(child.exit_code or 0, self._log.text()))
            child.close(spare_rest=self._is_program)
        return Ending("done")

    def _follow(self, child: Child, sink: Sink) -> Ending | None:
        """Until the child exits, or there is a reason to end it."""
        while True:
            self._collect_for(child, sink, _FLUSH_S)
            if child.exit_code is not None:
                return None
            sink.flush()
            if not self._is_wanted(sink):
                return CANCELLED
            if time.monotonic() > self._deadline:
                limit = f"It ran past its time limit of {self._job.timeout_s:g} s, and was stopped."
                return Ending("failed", f"{limit} If it needs longer, raise timeout_s (--timeout).")

    def _persuade(self, child: Child, sink: Sink) -> None:
        persuasion = _PERSUASION_OF_A_PROGRAM if self._is_program else _PERSUASION
        if self._is_program and isinstance(self._stop, Stop) and self._stop.number != signal.SIGINT:
            persuasion = ((self._stop.number, persuasion[0][1]), (signal.SIGINT, 0.0), persuasion[1])
        for number, grace_s in persuasion:
            child.send_signal(number)
            self._collect_for(child, sink, grace_s)

    def _collect_for(self, child: Child, sink: Sink, duration_s: float) -> None:
        until = time.monotonic() + duration_s
        while child.exit_code is None and time.monotonic() < until:
            self._collect(child, sink, _TICK_S)

    def _collect(self, child: Child, sink: Sink, wait_s: float) -> None:
        received = child.receive(wait_s)
        self._log.write(received.stdout + received.stderr)
        sink.take(received)

    def _is_wanted(self, sink: Sink) -> bool:
        return not self._stop.is_set() and sink.is_wanted()


def _describe_exit(code: int, log: str) -> str:
    if code == -signal.SIGKILL:
        return "Its process was killed (SIGKILL), which most often means that the machine ran out of memory."
    if code < 0:
        name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
        return f"Its process crashed with {name} ({signal.strsignal(-code)}). The log has its last output."
    exited = f"Its process exited with code {code} before it had finished."
    last_line = log.strip().rpartition("\n")[2][:300]
    return f"{exited} Its last output: {last_line}" if last_line else exited
