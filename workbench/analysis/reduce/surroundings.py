"""The eager work round replays, within a window: what it writes into a graph's inputs, and reads of its outputs."""

from collections.abc import Iterable
from dataclasses import dataclass

from workbench.analysis.reduce import raw
from workbench.analysis.reduce.accesses import Span, access_of
from workbench.analysis.reduce.graphs import Executable, Graphs
from workbench.analysis.reduce.memory import Block, Memory
from workbench.analysis.reduce.order import Moment, Order
from workbench.analysis.reduce.pointers import checks_its_addresses
from workbench.analysis.reduce.stacks import Stacks
from workbench.records.events import Emit, Event, Misuse, MisuseKind


@dataclass(frozen=True)
class _Work:
    call: raw.Call
    moment: Moment


@dataclass
class _Index:
    """A tensor that says where a graph writes its state."""

    name: str
    most_bytes: int = 0  # that a copy into its start has had
    partial: raw.Call | None = None  # a shorter copy, if that is all that has touched it since the last replay
    touches: int = 0


class Surroundings:
    def __init__(self, emit: Emit, stacks: Stacks, memory: Memory, graphs: Graphs) -> None:
        self._emit, self._stacks, self._memory, self._graphs = emit, stacks, memory, graphs
        self._reported: set[tuple[MisuseKind, int]] = set()
        self._indices: dict[tuple[int, int], _Index] = {}  # by graph and address
        self._copied: dict[int, int] = {}  # the longest copy into each address of a graph's
        self._awaited: dict[Block, Event] = {}
        self.process = 0
        self.restart()

    def restart(self) -> None:
        """A window opens or closes. What happens between windows may order anything."""
        self._order = Order()
        self._writes: dict[tuple[int, int], tuple[Span, _Work]] = {}  # by stream and address, until the host waits
        self._replays: dict[int, tuple[Executable, _Work]] = {}  # each graph's last, the latest last
        self._touched: dict[Block, int] = {}  # the tick at which eager work may last have written a graph's output
        self._previous_ns: dict[int, int] = {}
        for index in self._indices.values():
            index.partial, index.touches = None, 1

    def forget_writes(self) -> None:
        """A graph has been made. torch itself fills its seed on the capture's stream, which no replay waits for."""
        self._writes = {}

    def emit_when_written(self, blocks: Iterable[Block], event: Event) -> None:
        self._awaited |= dict.fromkeys(blocks, event)

    def add_indices(self, graph: int, indices: list[tuple[int, str]]) -> None:
        for address, name in indices:
            self._indices.setdefault((graph, address), _Index(name, self._copied.get(address, 0)))

    def hear_order(self, call: raw.Call) -> None:
        self._order.hear(call, self._stacks.text(call.function))

    def hear_work(self, call: raw.Call) -> None:
        work = _Work(call, self._order.enqueue(call, self._stacks.text(call.function)))
        since_ns, self._previous_ns[call.thread] = self._previous_ns.get(call.thread, 0), call.end_ns
        if not self._graphs.executables:
            return
        access = access_of(call, self._stacks.text(call.symbol), self._memory, since_ns)
        for span in access.reads:
            if span.block.maker:
                self._read_output(span.block, work)
        for span in (each for each in access.writes if each.block.is_pointed_at):
            self._writes[work.moment.stream, span.address] = span, work
            if event := self._awaited.pop(span.block, None):
                self._emit(event)
            self._copied[span.address] = max(self._copied.get(span.address, 0), span.size)
        for block in access.touched - {span.block for span in access.reads}:
            if block.maker:
                self._touched[block] = work.moment.tick
            self._touch_indices(block, access.writes, call)

    def hear_replay(self, executable: Executable, call: raw.Call) -> None:
        work = _Work(call, self._order.enqueue(call, self._stacks.text(call.function)))
        self._previous_ns[call.thread] = call.end_ns
        self._writes = {key: each for key, each in self._writes.items() if not self._order.is_finished(each[1].moment)}
        for span, write in self._writes.values() if not executable.has_own_waits else ():
            if not self._order.precedes(write.moment, work.moment) and _points_into(executable, span):
                self._report("unordered-write", executable.number, call, write.call)
        self._writes = {
            key: each for key, each in self._writes.items() if len(self._writes) < 256 or key[0] != work.moment.stream
        }
        self._replays.pop(executable.number, None)
        self._replays[executable.number] = executable, work
        for (graph, _), index in self._indices.items():
            if graph == executable.number and index.partial and index.touches == 1:
                self._report("stale-padding", graph, index.partial, call, index.name)
            index.partial, index.touches = None, 0

    def _touch_indices(self, block: Block, writes: list[Span], call: raw.Call) -> None:
        for (_, address), index in self._indices.items():
            if block.holds(address):
                index.touches += 1
                size = next((span.size for span in writes if span.address == address), 1)
                index.partial = call if call.action == raw.Action.COPY and 1 < size < index.most_bytes else None
                index.most_bytes = max(index.most_bytes, size)

    def _read_output(self, block: Block, read: _Work) -> None:
        if any(checks_its_addresses(self._stacks.python(work.call.python)) for _, work in self._replays.values()):
            return  # it hands out pool memory by itself, so a block's owner is not known
        if block.maker not in self._replays:
            return self._read_uncomputed(block, read)
        maker, made = self._replays[block.maker]
        if not self._order.precedes(made.moment, read.moment) and not maker.has_own_waits:
            self._report("unordered-read", maker.number, made.call, read.call)
        for other, work in self._replays.values():
            is_later = work.moment.tick > max(made.moment.tick, self._touched.get(block, 0))
            if is_later and other.uses_as_scratch(block):
                self._report("overwritten-output", maker.number, read.call, work.call, allocated=block)

    def _read_uncomputed(self, block: Block, read: _Work) -> None:
        """The output of a graph that has never run is read, just after another whose own outputs have gone."""
        maker = next((each for each in self._graphs.executables.values() if each.number == block.maker), None)
        if maker is None or maker.replays or block in self._touched or not self._replays:
            return
        last, _ = next(reversed(self._replays.values()))
        outputs = [pointer.block for _, pointer in last.uses() if pointer.block.maker == last.number]
        if outputs and all(each.freed for each in outputs):
            freed = max((each.freed for each in outputs if each.freed), key=lambda free: free.time_ns)
            self._report("lost-output", last.number, freed, read.call)

    def _report(
        self,
        kind: MisuseKind,
        graph: int,
        at: raw.Call | raw.Free,
        other: raw.Call,
        name: str = "",
        allocated: Block | None = None,
    ) -> None:
        site = self._stacks.any_site(at)
        if (kind, site) not in self._reported:
            self._reported.add((kind, site))
            made = self._stacks.any_site(allocated.made) if allocated else 0
            other_site = self._stacks.any_site(other)
            self._emit(Misuse(kind, graph, site, name, other_site=other_site, allocated=made, process=self.process))


def _points_into(executable: Executable, span: Span) -> bool:
    return any(
        0 <= pointer.address - span.address < span.size
        for _, pointer in executable.uses()
        if pointer.block is span.block
    )
