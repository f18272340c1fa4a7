"""The processes of one run. They share its sites, and its numbers for graphs."""

import itertools

from workbench.analysis.reduce.process import ProcessReducer
from workbench.analysis.reduce.stacks import Locator
from workbench.records.events import Emit, TraceEnd


class RunReducer:
    """`watched`: the program is the user's own, and not a step that we call."""

    def __init__(self, emit: Emit, locator: Locator, *, watched: bool) -> None:
        self._emit, self._locator, self._watched = emit, locator, watched
        self._next_process, self._next_graph = itertools.count().__next__, itertools.count(1).__next__
        self.processes: list[ProcessReducer] = []

    def add_process(self) -> ProcessReducer:
        process = ProcessReducer(self._emit, self._locator, self._next_process, self._next_graph, self._watched)
        self.processes.append(process)
        return process

    def finish(self) -> None:
        """Once each process has been closed."""
        lost, omitted = sum(each.lost for each in self.processes), sum(each.omitted_replays for each in self.processes)
        self._emit(TraceEnd(lost, omitted_replays=omitted, checked_on_host=True))
