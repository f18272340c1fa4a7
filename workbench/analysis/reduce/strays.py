"""Launches during a capture that added no node: which of them belong in the graph?

Arguments do not say what a kernel reads and what it writes, so two launches that share a block may both only read it.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from workbench.analysis.names import demangle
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
    strays: list[Launch],
    begin: raw.Call,
    used: set[Block],
    written: set[Block],
    stacks: Stacks,
    step: Iterable[int] | None,
) -> dict[Launch, bool | None]:
    """Whether each shares memory with the graph, directly or through another that does. None: it cannot be told.

    The graph points into `used`, and is known to write `written`. In an experiment
    `step` has the addresses of the step's own tensors, and every thread works for the step.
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
            only_reads = step is None and _only_reads_old_memory(stray, begin, shared, written)
            return (bool(stray.blocks & shared) and not only_reads) or not used
        return _other_thread_is_tied(stray, begin, shared, stacks)

    while apart:
        for stray in apart:
            if is_tied(stray):
                outcomes[stray] = True
                shared |= stray.blocks
        rest = [stray for stray in reversed(apart) if stray not in outcomes]  # a chain may be tied at either end
        if len(rest) == len(apart):
            break
        apart = rest
    return outcomes | dict.fromkeys(apart, False)


def _only_reads_old_memory(stray: Launch, begin: raw.Call, shared: set[Block], written: set[Block]) -> bool:
    """It has a result of its own, and what it shares may be weights. If that is refilled later, it was an input."""
    is_old = all(block.made.time_ns < begin.start_ns and block not in written for block in stray.blocks & shared)
    return is_old and any(block.made.time_ns >= begin.start_ns for block in stray.blocks - shared)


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
        writable = [
            each for each in re.findall(r"[\w ]+\*", demangle(stacks.text(stray.call.symbol))) if "const" not in each
        ]
        return bool(writable) and common == stray.blocks  # all that it could write is the graph's
    # An operator that has allocated its own result only reads the rest.
    return not any(block.made.thread == stray.call.thread for block in stray.blocks - shared)


def may_serve_the_capture(stray: Launch, begin: raw.Call, stacks: Stacks) -> bool:
    """It is the capturing thread's own, or the capture waited for it and its result lasts."""
    results = (block for block in stray.blocks if block.made.time_ns >= begin.start_ns and not block.freed)
    return stray.call.thread == begin.thread or (_is_waited_for(stray, stacks) and any(results))


def _is_waited_for(stray: Launch, stacks: Stacks) -> bool:
    """Whether the capturing thread was waiting for another at that moment."""
    capturer = stacks.python(stray.call.other_python)
    return bool(capturer) and any(part in capturer[0].file for part in _WAITING)
