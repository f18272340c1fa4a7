"""Runs inside each watched Python, and tells the collector what only Python knows.

It may run in another environment, so it uses only the standard library of Python 3.10 and relative imports.
"""

import atexit
import os
import sys
from typing import Any, NoReturn

from .allocators import Allocators
from .captures import Captures, describe
from .collector import LIBRARY_VARIABLE, Collector
from .imports import when_imported
from .inductor import follow_inductor
from .verifying import VERIFY_VARIABLE, start_verifying


class Agent:
    def __init__(self, collector: Collector) -> None:
        self.collector, self.allocators = collector, Allocators(collector)
        self._captures = Captures(collector, self.allocators)
        self._hooks: Any = None

    def start(self, *, verify: bool = False) -> None:
        self.allocators.start()
        self._captures.start()
        self._hooks = start_verifying(self.collector, self.allocators) if verify else None

    def stop(self) -> None:
        if self._hooks:
            self._hooks.remove()
        self._captures.stop()
        self.allocators.stop()


def follow_program() -> None:
    if LIBRARY_VARIABLE not in os.environ:  # the program has dropped it, which the run will say
        return
    agent = Agent(Collector(os.environ[LIBRARY_VARIABLE]))
    follow_inductor(agent.collector)
    atexit.register(_note_uncaught, agent.collector)
    when_imported("threading", lambda: _follow_threads(agent.collector))
    os._exit = _leaving(agent.collector)
    agent.start(verify=VERIFY_VARIABLE in os.environ)


def _leaving(collector: Collector) -> Any:
    leave = os._exit

    def _exit(status: int) -> NoReturn:
        """Forked workers leave this way, and no exit handler runs."""
        collector.exit(status)
        leave(status)

    _exit.__module__, _exit.__qualname__ = "os", "_exit"  # by which pickle finds it
    return _exit


def _follow_threads(collector: Collector) -> None:
    threading: Any = sys.modules["threading"]
    report = threading.excepthook

    def excepthook(arguments: Any) -> None:
        if isinstance(arguments.exc_value, Exception):
            collector.note({"ended_thread": describe(arguments.exc_value)})
        report(arguments)

    threading.excepthook = excepthook


def _note_uncaught(collector: Collector) -> None:
    """The interpreter leaves an exception that nothing caught in `sys.last_value`."""
    if isinstance(error := getattr(sys, "last_value", None), Exception):
        collector.note({"uncaught": describe(error)}, owed=True)
