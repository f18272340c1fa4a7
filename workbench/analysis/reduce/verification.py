"""What `probe.verify` has noted, tied to the graphs and the memory that the collector saw."""

import msgspec

from workbench.analysis.reduce.graphs import Executable, Graphs
from workbench.analysis.reduce.memory import Memory
from workbench.analysis.reduce.stacks import Frame, Stacks
from workbench.analysis.reduce.surroundings import Surroundings
from workbench.records.events import Cause, Compared, Emit, Mismatch, Misuse, MisuseKind

_Place = tuple[str, int, str] | None


class _Mismatch(msgspec.Struct):
    replay: int
    tensor: str
    error: float
    state: list[int] = []  # the addresses of the lasting tensors that differ
    allowed: float = 0.0
    cause: Cause = ""
    variable: str = ""
    before: str = ""
    after: str = ""
    operation: str = ""
    place: _Place = None


class _Misuse(msgspec.Struct):
    kind: MisuseKind
    name: str
    other: str = ""
    place: _Place = None


class Note(msgspec.Struct):
    token: int
    is_captured: bool = False
    reason: str = ""
    compared: int = 0
    mismatch: _Mismatch | None = None
    misuse: _Misuse | None = None
    lost: list[tuple[str, int]] = []
    indices: list[tuple[int, str]] = []


class Verification:
    def __init__(self, emit: Emit, stacks: Stacks, memory: Memory, graphs: Graphs, surroundings: Surroundings) -> None:
        self._emit, self._stacks, self._memory, self._graphs = emit, stacks, memory, graphs
        self._surroundings = surroundings
        self._ended: dict[int, int] = {}  # by thread: the graph whose capture ended last
        self._numbers: dict[int, int] = {}  # by token
        self._early: dict[int, list[Note]] = {}  # from before the capture's end
        self._compared: dict[int, Compared] = {}
        self.process = 0

    def capture_ended(self, thread: int, graph: int) -> None:
        self._ended[thread] = graph

    def take(self, thread: int, note: Note) -> None:
        if note.is_captured and (ended := self._ended.pop(thread, 0)):
            self._numbers[note.token] = ended
            for early in self._early.pop(note.token, ()):
                self.take(thread, early)
        if not (graph := self._numbers.get(note.token)):
            self._early.setdefault(note.token, []).append(note)
            return
        known = self._compared.get(graph, Compared(graph))
        if note.compared or note.reason:
            replays, last = known.replays + bool(note.compared), note.compared or known.last
            self._compared[graph] = Compared(graph, replays, last, note.reason)
            self._emit(self._compared[graph])
        self._surroundings.add_indices(graph, note.indices)
        executable = next((each for each in self._graphs.executables.values() if each.number == graph), None)
        if note.mismatch:
            self._mismatch(graph, executable, note.mismatch)
        if misuse := note.misuse:
            self._emit(
                Misuse(misuse.kind, graph, self._site(misuse.place), misuse.name, misuse.other, process=self.process)
            )
        if note.lost and executable:
            self._lost_gradients(executable, note.lost)

    def _mismatch(self, graph: int, executable: Executable | None, found: _Mismatch) -> None:
        cause, site = found.cause, self._site(found.place)
        blocks = (pointer.block for pointer in self._memory.pointers(found.state if executable and not cause else ()))
        if block := next((each for each in blocks if executable and executable.uses_as_scratch(each)), None):
            cause, site = "scratch", self._stacks.any_site(block.made)
        said = found.variable, found.before, found.after, found.operation
        self._emit(
            Mismatch(graph, found.replay, found.tensor, found.error, found.allowed, cause, site, *said, self.process)
        )

    def _lost_gradients(self, executable: Executable, lost: list[tuple[str, int]]) -> None:
        name, address = lost[0]
        blocks = [pointer.block for _, pointer in executable.uses() if pointer.block.holds(address)]
        freed = max((block.freed for block in blocks if block.freed), key=lambda free: free.time_ns, default=None)
        site = self._stacks.any_site(freed) if freed else 0
        self._emit(Misuse("lost-gradient", executable.number, site, name, str(len(lost)), process=self.process))

    def _site(self, place: _Place) -> int:
        return self._stacks.site_of([Frame(*place)]) if place else 0
