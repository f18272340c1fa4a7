"""A pseudo-terminal between a watched program and the user's own, so that bars and prompts work and a log is kept."""

import contextlib
import os
import select
import termios
import tty
from typing import Any

from workbench.jobs.output import Terminal, echo


class PseudoTerminal:
    """`program_side` stands in for each of the caller's streams that is a terminal."""

    def __init__(self, terminal: Terminal, screen: int) -> None:
        self.our_side, self.program_side = os.openpty()
        self._screen, self._size = screen, (0, 0)
        self._keyboard = terminal.stdin if is_terminal(terminal.stdin) and _is_foreground(terminal.stdin) else None
        self._modes: list[Any] = termios.tcgetattr(screen if self._keyboard is None else self._keyboard)
        modes = list(self._modes)
        modes[tty.OFLAG] &= ~termios.OPOST  # the user's own terminal still turns each newline into two characters
        termios.tcsetattr(self.program_side, termios.TCSANOW, modes)
        self.relay()

    @property
    def has_keyboard(self) -> bool:
        return self._keyboard is not None

    def relay(self) -> None:
        """Passes on the window's size, and what has been typed. Ctrl-C still reaches us, and cancels the run."""
        with contextlib.suppress(OSError, termios.error):
            if (size := termios.tcgetwinsize(self._screen)) != self._size:
                termios.tcsetwinsize(self.our_side, size)
                self._size = size
            if self._keyboard is None or not _is_foreground(self._keyboard):
                return
            if termios.tcgetattr(self._keyboard)[tty.LFLAG] & termios.ICANON:  # at first, and after Ctrl-Z
                tty.setcbreak(self._keyboard, termios.TCSANOW)
            if select.select([self._keyboard], [], [], 0)[0]:
                echo(self.our_side, os.read(self._keyboard, 1024))

    def restore(self) -> None:
        if self._keyboard is not None and _is_foreground(self._keyboard):
            with contextlib.suppress(termios.error):
                termios.tcsetattr(self._keyboard, termios.TCSADRAIN, self._modes)


def is_terminal(descriptor: int | None) -> bool:
    return descriptor is not None and os.isatty(descriptor)


def _is_foreground(descriptor: int | None) -> bool:
    """A background job that reads or sets its terminal is stopped."""
    try:
        return descriptor is not None and os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:
        return False
