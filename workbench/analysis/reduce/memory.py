"""The blocks of memory that graphs point into, and what has become of each."""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass

from workbench.analysis.reduce import raw
from workbench.analysis.reduce.raw import Allocator
from workbench.analysis.reduce.stacks import Stacks

_INNER = (Allocator.TORCH, Allocator.CUPY, Allocator.PINNED)
_DRIVERS = (Allocator.DEVICE, Allocator.ASYNC, Allocator.MAPPED, Allocator.HOST)


@dataclass(eq=False, slots=True)
class Block:
    made: raw.Allocation
    freed: raw.Free | None = None
    is_pointed_at: bool = False
    maker: int = 0  # the graph during whose capture it was allocated

    def holds(self, address: int) -> bool:
        return 0 <= address - self.made.address < self.made.size

    def overlaps(self, other: "Block") -> bool:
        return self.holds(other.made.address) or other.holds(self.made.address)


@dataclass(eq=False, slots=True)
class Pointer:
    """An address in a launch's arguments. `block` is the tensor or buffer; `segment`, the driver's round it."""

    address: int
    block: Block
    segment: Block | None
    pooled: bool = False  # a graph pool keeps freed blocks for its graphs, so only losing the segment counts
    temporary: bool = False  # allocated during its own capture


class Ranges:
    """Ranges that do not overlap, by their start."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._sizes: dict[int, int] = {}

    def add(self, start: int, size: int) -> None:
        if start not in self._sizes:
            bisect.insort(self._starts, start)
        self._sizes[start] = size

    def remove(self, start: int) -> None:
        if self._sizes.pop(start, None) is not None:
            del self._starts[bisect.bisect_left(self._starts, start)]

    def find(self, address: int, size: int = 1) -> int | None:
        """The start of the last range that overlaps these bytes."""
        index = bisect.bisect_left(self._starts, address + size) - 1
        start = self._starts[index] if index >= 0 else None
        return start if start is not None and start + self._sizes[start] > address else None


class Memory:
    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._ranges = {allocator: Ranges() for allocator in Allocator}
        self._live: dict[tuple[int, int], Block] = {}
        self._pools, self._knows_pools = Ranges(), False
        self._torch_segments: set[int] = set()
        self._is_torchs: dict[int, bool] = {}  # by native stack
        self.changes = 0  # of blocks that may matter to a graph
        self.has_losses = False  # once a pointer is dead, any new block may be what takes its memory

    def allocate(self, made: raw.Allocation) -> None:
        self._ranges[Allocator(made.allocator)].add(made.address, made.size)
        self._live[made.allocator, made.address] = Block(made)
        self.changes += self.has_losses

    def free(self, freed: raw.Free) -> None:
        if block := self._live.pop((freed.allocator, freed.address), None):
            self._ranges[Allocator(freed.allocator)].remove(freed.address)
            block.freed = freed
            self.changes += block.is_pointed_at or self.has_losses

    def note_pools(self, added: Iterable[list[int]], removed: Iterable[list[int]]) -> None:
        self._knows_pools = True
        for start, _ in removed:
            self._pools.remove(start)
        for start, size in added:
            self._pools.add(start, size)

    def note_torch_segments(self, starts: Iterable[int]) -> None:
        self._torch_segments.update(starts)

    def live(self, allocators: Iterable[int], address: int, size: int = 1) -> Block | None:
        for allocator in allocators:
            if (start := self._ranges[Allocator(allocator)].find(address, size)) is not None:
                return self._live[allocator, start]
        return None

    def pointers(self, addresses: Iterable[int]) -> list[Pointer]:
        """One for each block. A word that is no live memory is a leftover in the padding of a struct."""
        found: dict[tuple[Block, Block | None], Pointer] = {}
        for address in sorted(addresses):
            segment = self.live(_DRIVERS, address)
            if block := self.live(_INNER, address) or (None if segment and self._is_segment(segment) else segment):
                found.setdefault((block, segment), Pointer(address, block, segment))
        return list(found.values())

    def settle(self, pointer: Pointer, graph: int, capture_ns: int) -> None:
        """As its capture ends, when the agent has said which memory is a pool's and which is a pinned tensor."""
        if pointer.block.made.allocator == Allocator.HOST and not pointer.block.freed:
            pointer.block = self.live([Allocator.PINNED], pointer.address) or pointer.block
        made = pointer.block.made
        pointer.temporary = made.time_ns >= capture_ns and made.allocator != Allocator.PINNED
        pointer.block.is_pointed_at = True
        if pointer.temporary and made.allocator in (Allocator.TORCH, Allocator.CUPY):
            pointer.block.maker = pointer.block.maker or graph
        if made.allocator == Allocator.TORCH:
            is_in_pool = self._pools.find(made.address) is not None
            pointer.pooled = is_in_pool or (pointer.temporary and not self._knows_pools)

    def loss(self, pointer: Pointer, *, manages_pool: bool) -> Block | None:
        """The block whose end has left the pointer dead, if it is.

        What no capture allocated is an ordinary tensor even in a private pool, unless the replayer manages that pool.
        """
        is_kept = pointer.pooled and (pointer.block.maker or manages_pool)
        if pointer.block.freed and not is_kept and pointer.block is not pointer.segment:
            return pointer.block
        segment = pointer.segment
        is_unmapped = segment and segment.freed and segment.made.allocator == Allocator.MAPPED
        # Virtual memory is mapped again on purpose, at the same address, as when a server wakes from sleep.
        if is_unmapped and (again := self.live([Allocator.MAPPED], pointer.address)):
            pointer.block = again if pointer.block is segment else pointer.block
            segment = pointer.segment = again
            again.is_pointed_at = True
        if segment and segment.freed:
            return pointer.block if pointer.block.freed else segment
        return None

    def successor(self, block: Block) -> Block | None:
        """What now has the memory of a block that was freed."""
        made = block.made
        return self.live(_INNER, made.address, made.size) or (
            self.live(_DRIVERS, made.address, made.size) if made.allocator in _DRIVERS else None
        )

    def _is_segment(self, block: Block) -> bool:
        """Whether torch's caching allocator has it, and so says which parts are in use."""
        made = block.made
        if made.native not in self._is_torchs:
            self._is_torchs[made.native] = any("libc10_cuda" in name for name in self._stacks.binaries(made.native))
        is_seeded = not made.native and made.address in self._torch_segments
        return made.allocator != Allocator.ASYNC and (self._is_torchs[made.native] or is_seeded)
