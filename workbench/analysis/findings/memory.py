"""Findings about memory that a graph has lost."""

from collections import defaultdict
from collections.abc import Iterator

from workbench.analysis.catalogue import finding
from workbench.analysis.words import count, place
from workbench.records.events import DeadPointer
from workbench.records.recording import Recording
from workbench.records.summary import Finding

_NATIVE = (
    "Free this buffer only after the graph's last launch. If it must be replaced, give the graph the new address with "
    "cudaGraphExecUpdate or cudaGraphExecKernelNodeSetParams, or capture again."
)
_FIXES = {
    "cupy": "CuPy has no pool for graphs. Keep each array that the capture uses or makes, temporaries too, for as long "
    "as the graph is launched, or capture under a cupy.cuda.MemoryPool of its own and keep that.",
    "pinned": "Keep the pinned tensor for as long as the graph is replayed, and fill it with copy_().",
    "mapped": "Map the memory again, at the same address, before the next replay, or capture again.",
}
_KINDS = {"pinned": " of pinned host memory", "host": " of pinned host memory"}


def memory_findings(recording: Recording) -> Iterator[Finding]:
    """One for each line that frees."""
    by_free: dict[tuple[int, int], list[DeadPointer]] = defaultdict(list)
    for pointer in recording.all(DeadPointer):
        by_free[pointer.freed, 0 if pointer.freed else pointer.used].append(pointer)
    for (freed, used), pointers in by_free.items():
        first = max(pointers, key=lambda pointer: (pointer.reused is not None, not _is_spare(pointer)))
        evidence = [
            *[f"Allocated at {place(recording, first.allocated)}."] * (first.allocator != "pinned"),
            f"Used by {first.kernel or 'the graph'}, captured at {place(recording, first.used)}.",
            f"Freed at {place(recording, first.freed)}.",
            "Not yet handed out again, so replay is right only by luck."
            if first.reused is None
            else f"Handed out again at {place(recording, first.reused)}, so replay and its new owner share memory.",
        ]
        blocks = len({(pointer.graph, pointer.bytes, pointer.allocated, pointer.used) for pointer in pointers})
        if (graphs := len({pointer.graph for pointer in pointers})) > 1 or blocks > 1:
            evidence.append(f"In all, {count(blocks, 'block')} used by {count(graphs, 'graph')} went here.")
        size, verb = count(first.bytes, "byte") + _KINDS.get(first.allocator, ""), "freed"
        verb = "unmapped" if first.allocator == "mapped" else verb
        yield finding(
            recording,
            "dead-pointer",
            f"{size} that the graph uses were {verb}, and the graph was replayed after that.",
            site=freed or used,
            fix=_NATIVE if recording.is_native(freed or used) else _FIXES.get(first.allocator),
            evidence=evidence,
            graph=first.graph,
            severity="note" if _is_spare(first) else None,
            processes=[pointer.process for pointer in pointers],
        )


def _is_spare(pointer: DeadPointer) -> bool:
    """A temporary of the capture, back in a pool that has given it to nothing else. That pool may be the graph's."""
    return pointer.allocator == "cupy" and pointer.temporary and pointer.reused is None
