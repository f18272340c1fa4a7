"""At each replay that may tell something new: does the graph point into memory that has been freed?"""

from workbench.analysis.names import shorten
from workbench.analysis.reduce import raw
from workbench.analysis.reduce.graphs import Executable
from workbench.analysis.reduce.memory import Block, Memory, Pointer
from workbench.analysis.reduce.stacks import Stacks
from workbench.records.events import DeadPointer, Emit

# These compare each static input's address with the captured one before a replay, and capture again if it has moved.
_CHECKING_REPLAYERS = ("torch/_inductor/", "workbench/graphs/")


class DeadPointers:
    def __init__(self, emit: Emit, stacks: Stacks, memory: Memory) -> None:
        self._emit, self._stacks, self._memory = emit, stacks, memory
        self._reported: dict[tuple[int, Block], bool] = {}  # whether it had been handed out again
        self.process = 0

    def check(self, executable: Executable, replay: raw.Call) -> None:
        if executable.checked_at == self._memory.changes:
            return
        executable.checked_at = self._memory.changes
        for launch, pointer in executable.uses():
            if (lost := self._memory.loss(pointer)) is None:
                continue
            successor = self._memory.successor(lost)
            if successor and self._takes_its_place(lost, successor, replay):
                self._follow(pointer, successor)
            elif self._reported.get(key := (executable.number, lost)) not in (True, bool(successor)):
                self._reported[key] = bool(successor)
                self._report(executable, launch, pointer, lost, successor)

    def _takes_its_place(self, lost: Block, successor: Block, replay: raw.Call) -> bool:
        same = (lost.made.address, lost.made.size) == (successor.made.address, successor.made.size)
        files = (frame.file for frame in self._stacks.python(replay.python))
        return same and any(part in file for file in files for part in _CHECKING_REPLAYERS)

    def _follow(self, pointer: Pointer, successor: Block) -> None:
        pointer.block = successor
        if pointer.segment and pointer.segment.freed:
            pointer.segment = None

    def _report(
        self, executable: Executable, launch: raw.Call, pointer: Pointer, lost: Block, successor: Block | None
    ) -> None:
        assert lost.freed
        site, is_mapped = self._stacks.any_site, not (pointer.segment and pointer.segment.freed)
        self._emit(
            DeadPointer(
                executable.number,
                lost.made.size,
                shorten(self._stacks.text(launch.symbol)) or self._stacks.text(launch.function),
                used=site(launch),
                allocated=site(lost.made) if lost.made.allocator != raw.Allocator.PINNED else 0,
                freed=site(lost.freed),
                reused=site(successor.made) if successor else None,
                allocator=raw.Allocator(lost.made.allocator).name.lower(),
                temporary=pointer.temporary and is_mapped,
                process=self.process,
            )
        )
