"""Takes one process's raw records in order, and hands each to the part that it concerns."""

import os
from collections.abc import Callable

import msgspec

from workbench.analysis.reduce import raw, verification
from workbench.analysis.reduce.captures import Captures
from workbench.analysis.reduce.failures import Failures, Raised
from workbench.analysis.reduce.graphs import Executable, Graphs
from workbench.analysis.reduce.memory import Memory
from workbench.analysis.reduce.pointers import DeadPointers
from workbench.analysis.reduce.raw import Action
from workbench.analysis.reduce.recaptures import OnDemand
from workbench.analysis.reduce.rows import Rows, kind_of
from workbench.analysis.reduce.stacks import Frame, Locator, Stacks
from workbench.analysis.reduce.surroundings import Surroundings
from workbench.analysis.reduce.windows import Windows
from workbench.analysis.words import listing, process_name
from workbench.records.events import Emit, Event, GraphsSkipped, GraphUse, Limit, Process
from workbench.records.tables import CallKind

_FIRST_REPLAYS = 3  # of each graph, which have rows even outside windows


class _Skipped(msgspec.Struct):
    reason: str
    stack: list[Frame]
    partly: bool


class _Note(msgspec.Struct):
    """What the agent may tell."""

    raised: Raised | None = None
    uncaught: Raised | None = None
    ended_thread: Raised | None = None
    skipped: _Skipped | None = None
    pools: list[list[int]] | None = None
    former_pools: list[list[int]] = []
    torch_segments: list[int] = []
    rank: int | None = None
    versions: dict[str, str] = {}
    verify: verification.Note | None = None
    unverifiable: str = ""
    fault: str = ""


class ProcessReducer:
    """A process gets its number at its first call, so one that only asks how many GPUs there are has none."""

    def __init__(
        self,
        emit: Emit,
        locator: Locator,
        next_process: Callable[[], int],
        next_graph: Callable[[], int],
        watched: bool,
    ) -> None:
        self._emit, self._next_process, self._watched = emit, next_process, watched
        self.stacks = stacks = Stacks(locator)
        self._memory = memory = Memory(stacks)
        self._graphs = graphs = Graphs(emit, stacks, memory, next_graph)
        self._failures, self._pointers = Failures(emit, stacks, watched=watched), DeadPointers(emit, stacks, memory)
        self._surroundings = Surroundings(emit, stacks, memory, graphs)
        self.captures = Captures(emit, stacks, memory, graphs, self._failures, self._surroundings)
        self.rows, self._on_demand = Rows(emit, stacks, graphs.place), OnDemand(stacks)
        self._verification = verification.Verification(emit, stacks, memory, graphs, self._surroundings)
        self._windows = Windows(self._emit_window)
        self._bodies: dict[int, raw.Bodies] = {}  # by thread, until its call
        self._uses: dict[int, GraphUse] = {}
        self._first_ns = self._last_ns = 0
        self._start = raw.Start(0, 0, 0, 0, b"")
        self._fault, self._is_unverifiable = "", False
        self.about: Process | None = None
        self.uncaught: Raised | None = None
        self.versions: dict[str, str] = {}
        self.status: int | None = None
        self.lost = self.omitted_replays = 0

    def take(self, record: raw.Record) -> None:
        match record:
            case raw.Call():
                self._call(record)
            case raw.Operations():
                self.rows.add_operations(record)
            case raw.Allocation():
                self._memory.allocate(record)
            case raw.Free():
                self._memory.free(record)
            case raw.Node():
                self._graphs.add_node(record)
            case raw.Topology():
                self._graphs.add_topology(record)
            case raw.Bodies():
                self._bodies[record.thread] = record
            case raw.Window() | raw.Profiler():
                self._first_ns, self._last_ns = self._first_ns or record.time_ns, record.time_ns
                self._windows.take(record)
                self.rows.end_window()
                self._surroundings.restart()
            case raw.Tally() if record.handle in self._graphs.executables:
                self._graphs.executables[record.handle].replays = record.replays
            case raw.Note():
                self._note(record.thread, msgspec.json.decode(record.tail, type=_Note))
            case raw.Start():
                self._start = record
            case raw.End():
                self._last_ns, self.status = record.time_ns, record.status if record.has_exited else None
            case _:
                self.take_names(record)

    def take_names(self, record: raw.Record) -> None:
        """What still matters once the timeline has ended."""
        if isinstance(record, raw.Text | raw.PythonStack | raw.NativeStack):
            self.stacks.define(record)
        elif isinstance(record, raw.Lost):
            self.lost += record.records

    def settle_failures(self, *, has_raised: bool) -> None:
        """A part of the program, such as a test, has ended. It handled its failed captures unless it raised."""
        self._failures.close(int(has_raised), None)

    @property
    def holds_graphs(self) -> bool:
        return bool(self._graphs.executables)

    def close(self, header: raw.Header) -> None:
        self.rows.write()
        if self.uncaught:
            self.captures.abandon(self.uncaught)
        self._failures.close(self.status, self.uncaught)
        self._windows.close(self._last_ns)
        name = process_name(self.about or Process(0, self._start.pid))
        if fault := header.fault or self._fault:
            self._emit(Limit(f"The collector failed in {name}: {fault}. A fault may have been missed.", blocking=True))
        if self.about and self._watched:
            self.omitted_replays = header.replays - self.rows.replays
            for event in self._on_demand.events(self.about.number):
                self._emit(event)
            self._report_profiler(name)
        for executable in self._graphs.executables.values():
            self._count(executable)
        for use in self._uses.values():
            self._emit(use)

    def _call(self, call: raw.Call) -> None:
        if self.about is None:
            self._introduce()
        self._last_ns, nodes = call.end_ns, self._graphs.nodes_made_by(call)
        doomed = self._graphs.executables.get(call.handle) if call.action == Action.DESTROY_EXEC else None
        self.captures.other(call, doomed.made if doomed else None)
        self._failures.hear(call)
        if self._watched and call.on_timeline and not (call.result or nodes):
            self._surround(call)
        if call.action == Action.GRAPH_LAUNCH and not nodes:
            self._replay(call)
        elif call.action <= Action.GRAPH_LAUNCH:
            self._work(call, nodes)
        elif call.action == Action.SYNC and call.on_timeline:
            self.rows.add_call(call, CallKind.SYNC)
        elif call.action in (Action.BEGIN_CAPTURE, Action.END_CAPTURE):
            is_end = call.action == Action.END_CAPTURE
            number = self.captures.end(call) if is_end else 0 if call.result else self.captures.begin(call)
            self._verification.capture_ended(call.thread, number if is_end else 0)
            self.rows.add_call(call, kind_of(call) if number else CallKind.OTHER, number)
        elif not call.result:
            self._edit_graph(call, nodes)

    def _surround(self, call: raw.Call) -> None:
        """Work that drops out of a capture is a finding of its own."""
        if call.action in (Action.SYNC, Action.ORDER):
            self._surroundings.hear_order(call)
        elif self.captures.is_open:
            pass
        elif call.action < Action.GRAPH_LAUNCH:
            self._surroundings.hear_work(call)
        elif call.action == Action.GRAPH_LAUNCH and call.handle in self._graphs.executables:
            self._surroundings.hear_replay(self._graphs.executables[call.handle], call)

    def _work(self, call: raw.Call, nodes: list[int]) -> None:
        if not call.result:
            self.captures.work(call, nodes)
        if call.action == Action.GRAPH_LAUNCH:  # captured, as a child graph
            self.rows.add_call(call, CallKind.OTHER)
        elif call.on_timeline:
            self.rows.add_work(call, captured=bool(nodes))

    def _replay(self, call: raw.Call) -> None:
        executable = self._graphs.executables.get(call.handle)
        if call.on_timeline or (self._watched and call.replays <= _FIRST_REPLAYS):
            self.rows.add_replay(call, executable.number if executable else 0)
        if executable and not call.result:
            executable.replays = max(executable.replays, call.replays)
            self._pointers.check(executable, call)
            self._on_demand.replayed(executable, call)

    def _edit_graph(self, call: raw.Call, nodes: list[int]) -> None:
        if call.action in (Action.INSTANTIATE, Action.DESTROY_EXEC) and call.handle in self._graphs.executables:
            self._count(old := self._graphs.executables.pop(call.handle))
            self._on_demand.destroyed(old)
        if call.action == Action.INSTANTIATE:
            self._surroundings.forget_writes()
            self._on_demand.made(executable := self._graphs.instantiate(call))
            self.rows.add_call(call, CallKind.INSTANTIATE, executable.number)
        elif call.action == Action.SET_NODE:
            self.captures.set_node(call, nodes or [call.node])
            if bodies := self._bodies.pop(call.thread, None):
                self.captures.add_bodies(bodies, call)
        elif call.action in (Action.SET_EXEC_NODE, Action.UPDATE_EXEC, Action.ENABLE_NODE):
            self._graphs.update(call)
        elif call.action == Action.DESTROY_GRAPH:
            self._graphs.destroy(call.graph)

    def _count(self, executable: Executable) -> None:
        earlier = self._uses.get(executable.number, GraphUse(0)).replays
        pool_bytes = sum(segment.made.size for segment in executable.pool())
        self._uses[executable.number] = GraphUse(executable.number, earlier + executable.replays, pool_bytes)

    def _note(self, thread: int, note: _Note) -> None:
        if note.raised:
            self.captures.note_raised(thread, note.raised)
        if skipped := note.skipped:
            site, process = self.stacks.site_of(skipped.stack), self.about.number if self.about else 0
            self._emit(GraphsSkipped(skipped.reason, site, skipped.partly, process))
        if note.verify:
            self._verification.take(thread, note.verify)
        if note.unverifiable and not self._is_unverifiable:
            self._is_unverifiable = True
            self._emit(Limit(f"Replays cannot be compared in process {self._start.pid}: {note.unverifiable}."))
        if note.pools is not None:
            self._memory.note_pools(note.pools, note.former_pools)
            self.captures.settle(thread)
        if note.ended_thread:
            self._failures.note_fatal(note.ended_thread)
        if note.rank is not None:
            self._start = self._start._replace(has_rank=True, rank=note.rank)
            if self.about and self.about.rank != note.rank:
                self._introduce()
        self._memory.note_torch_segments(note.torch_segments)
        self.uncaught, self._fault = note.uncaught or self.uncaught, self._fault or note.fault
        self.versions |= note.versions

    def _introduce(self) -> None:
        """An experiment's command line is our own, and tells the user nothing."""
        start, number = self._start, self.about.number if self.about else self._next_process()
        command = [
            os.fsdecode(word).encode(errors="replace").decode() for word in start.tail.rstrip(b"\0").split(b"\0")
        ]
        self.about = Process(
            number, start.pid, start.rank if start.has_rank else None, command if self._watched else None
        )
        parts = self._graphs, self._failures, self._pointers, self.captures, self.rows, self._windows
        for part in (*parts, self._surroundings, self._verification):
            part.process = number
        self._emit(self.about)

    def _emit_window(self, window: Event) -> None:
        if self.about and self._watched:
            self._emit(window)

    def _report_profiler(self, name: str) -> None:
        stretches = [
            f"from {(start_ns - self._first_ns) / 1e9:.2f} to {(end_ns - self._first_ns) / 1e9:.2f} s"
            for start_ns, end_ns in self._windows.profiled
        ]
        if stretches:
            self._emit(
                Limit(
                    f"The program's own profiler had the GPU's records in {name}, {listing(stretches)} after CUDA "
                    "started, so the timeline has no GPU work there. Captures and replays were still checked."
                )
            )
