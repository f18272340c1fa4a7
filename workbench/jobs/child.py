"""One probe process, its pipes, and everything that it starts. `records.task` has the protocol."""

import contextlib
import errno
import fcntl
import io
import os
import secrets
import selectors
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from workbench.jobs.output import Terminal
from workbench.jobs.terminal import PseudoTerminal, is_terminal
from workbench.records.errors import WorkbenchError
from workbench.records.task import FINISHED, Task, frame, read_frames

# -P: a `workbench` or a `torch.py` in the caller's folder must not stand in for the real one.
COMMAND = (sys.executable, "-P", "-X", "faulthandler", "-m", "workbench.probe")
_EMPTY_FRAME = len(frame(b""))
_NO_TERMINAL = Terminal()
_MAX_READ_BYTES = 8 << 20


class Received(NamedTuple):
    chunks: list[bytes]
    stdout: bytes
    stderr: bytes


def python_environment() -> dict[str, str]:
    """This environment, in which another Python imports this same package from any folder."""
    parent = Path(__file__).resolve().parents[2]
    environment = dict(os.environ)
    if parent.name not in ("site-packages", "dist-packages"):
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(parent), environment.get("PYTHONPATH")]))
    return environment


class Child:
    def __init__(self, *, ready: bool = False, terminal: Terminal = _NO_TERMINAL) -> None:
        # Descendants inherit it, which finds those that have left both the group and the family tree.
        self._mark = f"WORKBENCH_CHILD_{secrets.token_hex(8)}"
        self._family: set[psutil.Process] = set()
        self._partial = bytearray()
        self.finished = False  # whether it has said that its task is done
        self._signalled = self._closed = False
        task, self._task = os.pipe()
        lifeline, self._lifeline = os.pipe()
        pipes = [os.pipe() for _ in Received._fields]
        self._outputs, ends = [pipe[0] for pipe in pipes], [pipe[1] for pipe in pipes]
        events, stdin, stdout, stderr = ends[0], terminal.stdin, ends[1], ends[2]
        self._pty = None
        screen = next(filter(is_terminal, (terminal.stderr, terminal.stdout)), None)
        if terminal.stdin is not None and screen is not None:
            self._pty = pty = PseudoTerminal(terminal, screen)
            stdin = pty.program_side if pty.is_stdin else stdin
            stdout = pty.program_side if is_terminal(terminal.stdout) else stdout
            stderr = pty.program_side if is_terminal(terminal.stderr) else stderr
            shown = 2 if is_terminal(terminal.stderr) else 1  # the stream that its output is passed on as
            ends += [pty.program_side, self._outputs[shown]]
            self._outputs[shown] = pty.our_side
        try:
            self._process = subprocess.Popen(
                [*COMMAND, str(task), str(events), *["--ready"] * ready],
                stdin=subprocess.DEVNULL if stdin is None else stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=(task, events, lifeline, *terminal.others),
                env=python_environment() | {self._mark: "1", "PYTHONUNBUFFERED": "1"},
                # A session, not just a group: a background group that reads the terminal is stopped.
                start_new_session=True,
            )
            _kill_when_closed(lifeline, self._process.pid)
        except OSError as error:
            self._release()
            raise WorkbenchError(f"A process for the run could not be started: {error.strerror}.") from error
        finally:
            _close(task, lifeline, *ends)
        self._selector = selectors.PollSelector()
        for descriptor in self._outputs:
            os.set_blocking(descriptor, False)
            self._selector.register(descriptor, selectors.EVENT_READ)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def send(self, task: Task) -> None:
        # A child that has died is reported by its exit code.
        with contextlib.suppress(BrokenPipeError), open(self._task, "wb", closefd=False) as pipe:
            pipe.write(msgspec.json.encode(task) + b"\n")

    def receive(self, wait_s: float) -> Received:
        """What has arrived. It never waits for the end of a pipe, which a grandchild may hold open."""
        if self._pty:
            self._pty.relay()
        if self._selector.get_map():
            self._selector.select(wait_s)
        else:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(wait_s)
        events, stdout, stderr = map(self._read, self._outputs)
        chunks = []
        if events:
            self._partial += events
            chunks = list(read_frames(io.BytesIO(self._partial)))
            del self._partial[: sum(_EMPTY_FRAME + len(chunk) for chunk in chunks)]
        self.finished |= FINISHED in chunks
        return Received([chunk for chunk in chunks if chunk != FINISHED], stdout, stderr)

    def send_signal(self, number: signal.Signals) -> None:
        self._signalled = True
        if self.exit_code is None:
            with contextlib.suppress(psutil.Error):
                self._family.update(psutil.Process(self.pid).children(recursive=True))
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, number)

    def close(self, *, spare_rest: bool = False) -> None:
        """Ends its group, which is spared only if it finished well. If it did not, those that escaped end too."""
        if self._closed:
            return
        self._closed = True
        escaped_too = self.exit_code != 0 or not self.finished or self._signalled
        if escaped_too or not spare_rest:
            self.send_signal(signal.SIGKILL)
        if escaped_too:
            self._kill_escaped()
        # One that is stuck in the GPU driver outlasts SIGKILL.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(10)
        self._release()

    def _release(self) -> None:
        if self._pty:
            self._pty.restore()
        _close(self._task, self._lifeline, *self._outputs)

    def _read(self, descriptor: int) -> bytes:
        data = bytearray()
        with contextlib.suppress(BlockingIOError):
            while descriptor in self._selector.get_map() and len(data) < _MAX_READ_BYTES:
                if not (piece := _read_some(descriptor)):
                    self._selector.unregister(descriptor)
                data += piece
        return bytes(data)

    def _kill_escaped(self) -> None:
        """Looks again after each round, since one may have forked meanwhile."""
        found = self._family | self._marked()
        for _ in range(20):
            if not found:
                return
            for process in found:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.01)
            found = self._marked()

    def _marked(self) -> set[psutil.Process]:
        marked = set()
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError):
                if self._mark in (process := psutil.Process(pid)).environ():
                    marked.add(process)
        return marked


def _kill_when_closed(read_end: int, group: int) -> None:
    """Has Linux kill the group when we die. The child looks out for that itself, but cannot while it holds the GIL."""
    if hasattr(fcntl, "F_SETSIG"):
        with contextlib.suppress(OSError):
            fcntl.fcntl(read_end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)


def _read_some(descriptor: int) -> bytes:
    """A pseudo-terminal ends with an error, where a pipe ends with no data."""
    try:
        return os.read(descriptor, 1 << 16)
    except OSError as error:
        if error.errno != errno.EIO:
            raise
        return b""


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
