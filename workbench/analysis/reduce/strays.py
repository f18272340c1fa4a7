"""Launches during a capture that added no node: which of them belong in the graph?

Arguments do not say what a kernel reads and what it writes, so two launches that share a block may both only read it.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from workbench.analysis.reduce import raw
from workbench.analysis.reduce.memory import Block
from workbench.analysis.reduce.stacks import Stacks

_WAITING = ("/threading.py", "/concurrent/futures/", "/queue.py", "/torch/autograd/", "/multiprocessing/pool.py")


@dataclass(frozen=True, eq=False)
class Launch:
    call: raw.Call
    blocks: frozenset[Block]
    written: frozenset[Block]  # known only of a copy or a memset


def tied(
    strays: list[Launch], begin: raw.Call, used: set[Block], stacks: Stacks, step: Iterable[int] | None
) -> dict[Launch, bool | None]:
    """Whether each shares memory with the graph, directly or through another that does. None: it cannot be told.

    In an experiment `step` has the addresses of the step's own tensors, and every thread works for the step.
    """
    shared, apart = set(used), list[Launch]()
    addresses = list(step or ())
    shared |= {block for stray in strays for block in stray.blocks if any(map(block.holds, addresses))}
    outcomes: dict[Launch, bool | None] = {}
    for stray in strays:
        is_own = stray.call.thread == begin.thread
        if is_own and (step is not None or not stray.blocks or not used):
            outcomes[stray] = True if stray.blocks else None
            shared |= stray.blocks
        elif (
            not stray.blocks
            and (step is not None or _is_waited_for(stray, stacks))
            and stray.call.action != raw.Action.GRAPH_LAUNCH
        ):
            outcomes[stray] = None
        else:
            apart.append(stray)

    def is_tied(stray: Launch) -> bool:
        if stray.call.thread == begin.thread or step is not None:
            return bool(stray.blocks & shared) or not used
        return _other_thread_is_tied(stray, begin, shared, stacks)

    while touching := [stray for stray in apart if is_tied(stray)]:
        outcomes |= dict.fromkeys(touching, True)
        shared = shared.union(*(stray.blocks for stray in touching))
        apart = [stray for stray in apart if stray not in outcomes]
    return outcomes | dict.fromkeys(apart, False)


def _other_thread_is_tied(stray: Launch, begin: raw.Call, shared: set[Block], stacks: Stacks) -> bool:
    """Reading the same weights is no tie, and neither is filling a static input while the capture goes on."""
    common = stray.blocks & shared
    if any(block.made.time_ns >= begin.start_ns for block in common):
        return True  # one of them takes what the other has just made
    if not common or (begin.python and not _is_waited_for(stray, stacks)):
        return False
    if stray.written:
        return bool(begin.python and stray.written & shared)
    if not begin.python:
        return common == stray.blocks  # it writes something, and all that it could write is the graph's
    # An operator that has allocated its own result only reads the rest.
    return not any(block.made.thread == stray.call.thread for block in stray.blocks - shared)


def _is_waited_for(stray: Launch, stacks: Stacks) -> bool:
    """Whether the capturing thread was waiting for another at that moment."""
    capturer = stacks.python(stray.call.other_python)
    return bool(capturer) and any(part in capturer[0].file for part in _WAITING)
