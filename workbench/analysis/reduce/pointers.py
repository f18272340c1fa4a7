"""At each replay that may tell something new: does the graph point into memory that has been freed?"""

from workbench.analysis.names import shorten
from workbench.analysis.reduce import raw
from workbench.analysis.reduce.graphs import Executable
from workbench.analysis.reduce.memory import Block, Memory, Pointer
from workbench.analysis.reduce.stacks import Frame, Stacks
from workbench.records.events import DeadPointer, Emit

# These compare each static input's address with the captured one before a replay, and capture again if it has moved.
_CHECKING_REPLAYERS = ("torch/_inductor/", "workbench/graphs/")


def checks_its_addresses(replayer: list[Frame]) -> bool:
    return any(part in frame.file for frame in replayer for part in _CHECKING_REPLAYERS)


class DeadPointers:
    def __init__(self, emit: Emit, stacks: Stacks, memory: Memory) -> None:
        self._emit, self._stacks, self._memory = emit, stacks, memory
        self._reported: dict[tuple[int, Block], bool] = {}  # whether it had been handed out again
        self.process = 0

    def check(self, executable: Executable, replay: raw.Call) -> None:
        if executable.checked_at == self._memory.changes:
            return
        executable.checked_at = self._memory.changes
        is_checked = checks_its_addresses(self._stacks.python(replay.python))
        for launch, pointer in executable.uses():
            if (lost := self._memory.loss(pointer, manages_pool=is_checked)) is None:
                continue
            successor, self._memory.has_losses = self._memory.successor(lost), True
            if successor and successor.maker and pointer.temporary:
                successor = None  # captures hand one another their temporaries
            if successor and is_checked and successor.made[1:3] == lost.made[1:3]:  # the same address and size
                self._follow(pointer, successor)
            elif self._reported.get(key := (executable.number, lost)) not in (True, bool(successor)):
                self._reported[key] = bool(successor)
                self._report(executable, launch, pointer, lost, successor)

    def _follow(self, pointer: Pointer, successor: Block) -> None:
        pointer.block, successor.is_pointed_at = successor, True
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
