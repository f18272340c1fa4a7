"""The child process. `records.task` describes how it talks to its supervisor."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import IO

import msgspec

from workbench.probe.idle import idle
from workbench.records.errors import BadInput, WorkbenchError
from workbench.records.events import Emit, Event, Failure
from workbench.records.recording import encode
from workbench.records.task import FINISHED, Task, frame


def main(task_fd: int, event_fd: int, ready: bool) -> None:
    for descriptor in (task_fd, event_fd):
        os.set_inheritable(descriptor, False)
    tasks, send = os.fdopen(task_fd, "rb", closefd=False), _sender(os.fdopen(event_fd, "wb"))

    def emit(event: Event) -> None:
        send(encode(event))

    with idle():
        if ready:
            _get_ready()
        line = tasks.readline()
    if not line:
        os._exit(0)
    threading.Thread(target=_die_with_supervisor, args=(task_fd,), daemon=True).start()
    task = msgspec.json.decode(line, type=Task)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    code = _attempt(task, emit)
    if not code:
        send(FINISHED)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)  # tearing torch down takes a second, and CUPTI can hang in it


def _attempt(task: Task, emit: Emit) -> int:
    try:
        if task.kind == "watch":
            from workbench.probe.tracing.command import watch_command as perform
        else:
            from workbench.probe.tasks import perform

        perform(task, emit)
    except WorkbenchError as error:
        emit(Failure(str(error), bad_input=isinstance(error, BadInput)))
    except BaseException as error:
        from workbench.probe.sites import describe_error, print_error

        print_error(error)  # for an interrupt too: it shows where a run hung
        if not isinstance(error, KeyboardInterrupt):
            emit(Failure(describe_error(error, task.path)))
    else:
        return 0
    return 1


def _sender(stream: IO[bytes]) -> Callable[[bytes], None]:
    lock, owner = threading.RLock(), os.getpid()

    def send(chunk: bytes) -> None:
        if os.getpid() == owner:  # not a fork of the user's
            with lock:
                stream.write(frame(chunk))
                stream.flush()

    return send


def _get_ready() -> None:
    """Whatever fails here fails again in the task, which can report it."""
    with contextlib.suppress(Exception):
        import torch

        import workbench.probe.tasks  # noqa: F401

        if torch.cuda.is_available():
            torch.zeros(1, device="cuda")


def _die_with_supervisor(task_fd: int) -> None:
    while os.read(task_fd, 4096):
        pass
    if os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), "--ready" in sys.argv[3:])
