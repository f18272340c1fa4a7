"""A pseudo-terminal between a watched program and the user's own, so that bars and prompts work and a log is kept."""

import contextlib
import os
import select
import signal
import termios
import tty
from collections.abc import Iterator
from typing import Any

import psutil

from workbench.jobs.output import Terminal, echo


class PseudoTerminal:
    """`program_side` stands in for each of the caller's streams that is a terminal."""

    def __init__(self, terminal: Terminal, screen: int) -> None:
        self.our_side, self.program_side = os.openpty()
        self._screen, self._size = screen, (0, 0)
        self._is_changed = False
        self.is_stdin = is_terminal(terminal.stdin) and _is_foreground(terminal.stdin)
        # With its input from a pipe a program can still ask at /dev/tty, as getpass does.
        self._keyboard = terminal.stdin if self.is_stdin else screen if _is_foreground(screen) else None
        self._modes: list[Any] = termios.tcgetattr(screen if self._keyboard is None else self._keyboard)
        modes = list(self._modes)
        modes[tty.OFLAG] &= ~termios.OPOST  # the user's own terminal still turns each newline into two characters
        termios.tcsetattr(self.program_side, termios.TCSANOW, modes)
        self.relay()

    def relay(self) -> None:
        """Passes on the window's size, and what has been typed. Ctrl-C still reaches us, and cancels the run."""
        with contextlib.suppress(OSError, termios.error):
            if (size := termios.tcgetwinsize(self._screen)) != self._size:
                termios.tcsetwinsize(self.our_side, size)
                self._size = size
            if self._keyboard is None or not _is_foreground(self._keyboard):
                return
            modes, wanted = termios.tcgetattr(self._keyboard), termios.tcgetattr(self.our_side)[tty.LFLAG]
            if not self.is_stdin and wanted & termios.ECHO:  # nothing asks, and a pager may have the keyboard
                return self.restore()
            # The program's own side echoes and edits. It decides too whether Ctrl-C is a key.
            local = modes[tty.LFLAG] & ~(termios.ICANON | termios.ECHO | termios.ISIG) | wanted & termios.ISIG
            if local != modes[tty.LFLAG]:
                modes[tty.LFLAG], modes[tty.IFLAG] = local, modes[tty.IFLAG] & ~termios.ICRNL
                modes[tty.CC][termios.VMIN], modes[tty.CC][termios.VTIME] = 1, 0
                termios.tcsetattr(self._keyboard, termios.TCSANOW, modes)
                self._is_changed = True
            if select.select([self._keyboard], [], [], 0)[0]:
                echo(self.our_side, os.read(self._keyboard, 1024))

    def restore(self) -> None:
        if self._is_changed and self._keyboard is not None and _is_foreground(self._keyboard):
            self._is_changed = False
            with contextlib.suppress(termios.error):
                termios.tcsetattr(self._keyboard, termios.TCSADRAIN, self._modes)


def inherited_descriptors() -> tuple[int, ...]:
    """Beyond the standard three. Python opens its own as not inheritable."""
    found = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            found += [descriptor] * (descriptor > 2 and os.get_inheritable(descriptor))
    return tuple(found)


@contextlib.contextmanager
def forwarding_signals() -> Iterator[None]:
    """A scheduler's warnings and Ctrl-Z are meant for the program, which has a session of its own."""

    def forward(number: int, _frame: object) -> None:
        for child in psutil.Process().children():
            with contextlib.suppress(OSError):
                os.killpg(child.pid, signal.SIGSTOP if number == signal.SIGTSTP else number)
        if number == signal.SIGTSTP:
            signal.raise_signal(signal.SIGSTOP)

    before = {n: signal.signal(n, forward) for n in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP, signal.SIGCONT)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def is_terminal(descriptor: int | None) -> bool:
    return descriptor is not None and os.isatty(descriptor)


def _is_foreground(descriptor: int | None) -> bool:
    """A background job that reads or sets its terminal is stopped."""
    try:
        return descriptor is not None and os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:
        return False
