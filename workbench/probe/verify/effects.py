"""What captured Python does that could not be undone, and silence for a second run of it."""

import contextlib
import logging
import sys
import threading
import types
from collections.abc import Iterator
from typing import Any

from workbench.graphs.state.code import is_users_file, names_in

_BY_FILE = {
    "/queue.py": "uses a queue",
    "/socket.py": "uses a socket",
    "/subprocess.py": "starts a process",
    "/concurrent/futures/": "hands work to other threads",
    "/tqdm/": "draws a progress bar",
    "/tensorboard/": "writes a log",
    "/wandb/": "writes a log",
    "/cupy/random/": "draws CuPy's random numbers",
}
_BY_FUNCTION = {"open": "opens a file", "write": "writes to a file", "input": "reads input", "send": "sends data"}


class Executed:
    """A profile function for the length of a capture. `names` is None where the program has one of its own."""

    def __init__(self) -> None:
        self._codes: set[types.CodeType] = set()
        self._effect = ""
        self._is_on = sys.getprofile() is None

    def start(self) -> None:
        if self._is_on:
            sys.setprofile(self._hear)

    def stop(self) -> None:
        if self._is_on:
            sys.setprofile(None)

    def names(self, *more: types.CodeType) -> set[str] | None:
        return {name for code in (*self._codes, *more) for name in names_in(code)} if self._is_on else None

    def effect(self) -> str:
        places = {(code.co_filename, code.co_name) for code in self._codes}
        if any(file.endswith("/threading.py") and name == "start" for file, name in places):
            return "starts a thread"
        return self._effect or next((what for file, _ in places for part, what in _BY_FILE.items() if part in file), "")

    def is_distributed(self) -> bool:
        return any(
            "/distributed/" in code.co_filename and not code.co_name.startswith(("is_", "get_", "_get_"))
            for code in self._codes
        )

    def _hear(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if event == "call":
            self._codes.add(frame.f_code)
        elif event == "c_call" and argument.__name__ in _BY_FUNCTION and is_users_file(frame.f_code.co_filename):
            self._effect = _BY_FUNCTION[argument.__name__]


class _Muted:
    """Drops what one thread writes."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._thread = stream, threading.get_ident()

    def write(self, text: str) -> Any:
        return len(text) if threading.get_ident() == self._thread else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """This thread's prints, warnings and log records. Other threads go on as they were."""
    handle, thread = logging.Logger.handle, threading.get_ident()

    def of_others(self: logging.Logger, record: logging.LogRecord) -> None:
        if threading.get_ident() != thread:
            handle(self, record)

    logging.Logger.handle = of_others  # type: ignore[method-assign]
    try:
        with contextlib.redirect_stdout(_Muted(sys.stdout)), contextlib.redirect_stderr(_Muted(sys.stderr)):
            yield
    finally:
        logging.Logger.handle = handle  # type: ignore[method-assign]


def other_threads_run_user_code() -> bool:
    """A thread that waits for backward to end is the one that this thread works for."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # or this frame would hold itself, and with that the program's
    for frame in frames.values():
        if "/torch/autograd/" not in frame.f_code.co_filename:
            step: types.FrameType | None = frame
            while step is not None:
                if is_users_file(step.f_code.co_filename):
                    return True
                step = step.f_back
    return False
