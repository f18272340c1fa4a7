"""Graphs that a program captures on demand, in the middle of its work, and not ahead of it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from workbench.analysis.reduce import raw
from workbench.analysis.reduce.graphs import Executable
from workbench.analysis.reduce.memory import Block
from workbench.analysis.reduce.stacks import Frame, Stacks
from workbench.records.events import Recaptures

_Path = tuple[Frame, ...]
_TEST_RUNNERS = ("/_pytest/", "/unittest/")  # each test makes a graph of its own


@dataclass
class _Graph:
    number: int
    shape: int
    pool: set[Block]
    first_replay: _Path
    was_next: bool  # it was replayed before another graph was made
    is_reused: bool = False
    is_kept: bool = False  # it was still alive when the line captured its next graph


class OnDemand:
    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._by_site: dict[int, dict[int, _Graph]] = defaultdict(dict)
        self._serving: set[_Path] = set()  # where graphs are replayed that had been replayed before
        self._alive: set[int] = set()
        self._latest = 0

    def made(self, executable: Executable) -> None:
        self._latest = executable.number
        graphs = self._by_site[self._stacks.any_site(executable.made)]
        if graphs and (previous := graphs[next(reversed(graphs))]).number in self._alive:
            previous.is_kept = True
        self._alive.add(executable.number)

    def destroyed(self, executable: Executable) -> None:
        self._alive.discard(executable.number)

    def replayed(self, executable: Executable, call: raw.Call) -> None:
        graphs, frames = self._by_site[self._stacks.any_site(executable.made)], self._stacks.frames(call)
        path = tuple(self._stacks.owned(frames))
        if known := graphs.get(executable.number):
            known.is_reused = True
            self._serving.add(path)
        else:
            is_tested = any(runner in frame.file for frame in frames for runner in _TEST_RUNNERS)
            was_next = executable.number == self._latest and not is_tested
            graphs[executable.number] = _Graph(executable.number, _shape(executable), executable.pool(), path, was_next)

    def events(self, process: int) -> Iterator[Recaptures]:
        """A replay that only tries a new graph out, as the program starts, comes from another line than its work.

        A benchmark that times one graph after another, and drops each, is doing what it should.
        """
        for site, known in self._by_site.items():
            is_reused = any(graph.is_reused for graph in known.values())
            graphs = [g for g in known.values() if g.was_next and (g.first_replay in self._serving or not is_reused)]
            if sum(graph.is_kept for graph in graphs) < len(graphs) / 2:
                graphs = [graph for graph in graphs if not graph.is_reused]
            if len(graphs) > 1:
                held = sum(segment.made.size for segment in set().union(*(g.pool for g in graphs)) if not segment.freed)
                shapes, reused = len({graph.shape for graph in graphs}), sum(graph.is_reused for graph in graphs)
                yield Recaptures(site, graphs[0].number, len(graphs), shapes, reused, held, process)


def _shape(executable: Executable) -> int:
    """The same for graphs that differ only in their memory, as a model's layers do. Structs have padding."""
    calls = (arguments.call for arguments in executable.nodes.values() if arguments.call)
    return hash(tuple((call.symbol, call.shape, *filter(_is_scalar, call.values())) for call in calls))


def _is_scalar(value: bytes) -> bool:
    return len(value) == 4 or (len(value) == 8 and int.from_bytes(value, "little") < 1 << 32)
