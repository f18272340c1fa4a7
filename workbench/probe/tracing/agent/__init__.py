"""Runs inside each watched Python, and tells the collector what only Python knows.

It may run in another environment, so it uses only the standard library of Python 3.10 and relative imports.
"""

import atexit
import os
import sys
from typing import NoReturn

from .allocators import Allocators
from .captures import Captures, describe
from .collector import LIBRARY_VARIABLE, Collector
from .inductor import follow_inductor


class Agent:
    def __init__(self, collector: Collector) -> None:
        self.collector, self.allocators = collector, Allocators(collector)
        self._captures = Captures(collector, self.allocators)

    def start(self) -> None:
        self.allocators.start()
        self.collector.on_capture(self._captures.hear)

    def stop(self) -> None:
        self.collector.on_capture(None)
        self.allocators.stop()


def follow_program() -> None:
    if LIBRARY_VARIABLE not in os.environ:  # the program has dropped it, which the run will say
        return
    agent = Agent(Collector(os.environ[LIBRARY_VARIABLE]))
    agent.start()
    follow_inductor(agent.collector)
    atexit.register(_note_uncaught, agent.collector)
    leave = os._exit

    def _exit(status: int) -> NoReturn:
        """Forked workers leave this way, and no exit handler runs."""
        agent.collector.exit(status)
        leave(status)

    os._exit = _exit


def _note_uncaught(collector: Collector) -> None:
    """The interpreter leaves an exception that nothing caught in `sys.last_value`."""
    if isinstance(error := getattr(sys, "last_value", None), Exception):
        collector.note({"uncaught": describe(error)}, owed=True)
