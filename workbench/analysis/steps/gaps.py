"""The times at which a process's GPU had nothing to run, each with its cause."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from workbench.analysis.steps.arrays import sums
from workbench.analysis.steps.work import Work
from workbench.records.tables import Table

_DISPATCH_NS = 10_000  # the GPU takes less to go from one queued operation to the next
_LAUNCH_NS = 500_000, 2_000_000  # the bounds on what one launch may cost a profiled host, with the Python round it
_LAUNCHES = 20  # within them, so many times the usual time from one launch to the next


_REPLAY_NS = 250_000  # and what a replay may, which has little Python
_HOLE_NS = 100_000
_LATENCY_NS = 1_000_000  # the longest that a launch takes to reach a GPU with nothing else to wait for


class Cause(IntEnum):
    LAUNCHING = 0
    READ_BACK = 1
    COPY = 2
    OTHER_STREAM = 3
    OTHER_CODE = 4
    DISPATCH = 5
    UNRECORDED = 6


@dataclass(frozen=True)
class Gaps:
    """In order of time."""

    start_ns: Table
    end_ns: Table
    cause: Table
    op: Table  # the position in the work of the operation that ended it
    call: Table  # the row of the host call that it is laid to, or -1


def find_gaps(work: Work) -> Gaps:
    """Work that was queued before a gap began waited on the GPU's side. Otherwise the host was late, and what it did
    since the launch before is the cause."""
    order = np.argsort(work.ops["start_ns"], kind="stable")
    reached_ns, starts_ns = np.maximum.accumulate(work.ops["end_ns"][order])[:-1], work.ops["start_ns"][order][1:]
    idle = starts_ns > reached_ns
    start_ns, end_ns, op = reached_ns[idle], starts_ns[idle], order[1:][idle]
    calls = work.recording.calls
    # The two clocks are matched only roughly, and no work starts before its launch.
    skew_ns = min(0, int(np.percentile(work.ops["start_ns"] - work.launched_ns, 1)))
    since_ns, until_ns = start_ns - skew_ns, end_ns - skew_ns
    began_ns, returned_ns = work.launched_ns[op], np.maximum(work.of_call("end_ns"), work.launched_ns)[op]
    first = work.firsts[np.searchsorted(work.firsts, op, "right") - 1]
    before = np.maximum(first - 1, 0)

    wait = np.where((first == op) & (first > 0), work.sync[before], -1)
    waited_ns = np.where(wait >= 0, np.append(calls["end_ns"], 0)[wait], work.launched_ns[before])
    free_ns = began_ns - np.maximum(since_ns, waited_ns)
    crosses = (work.to_host | work.to_device)[op]

    cause = np.full(len(op), Cause.LAUNCHING, np.uint8)
    cause[crosses] = np.where(work.to_host[op], Cause.READ_BACK, Cause.COPY)[crosses]
    cause[wait >= 0] = np.where(work.to_device[before], Cause.COPY, Cause.READ_BACK)[wait >= 0]
    launch_ns = np.where(work.graphed[op], _REPLAY_NS, _longest_launch_ns(work))
    cause[(free_ns > launch_ns) & (2 * free_ns > end_ns - start_ns)] = Cause.OTHER_CODE
    # A call that returned before the gap, or in its first part, did not hold the GPU up.
    longest_ns = _DISPATCH_NS if _has_others(work) else _LATENCY_NS
    late = until_ns - returned_ns > np.maximum((end_ns - start_ns) // 2, max(longest_ns, 10 * _DISPATCH_NS))
    queued = (returned_ns <= since_ns) | (late & ~work.pageable[op])
    cause[queued] = np.where(end_ns - start_ns <= longest_ns, Cause.DISPATCH, Cause.OTHER_STREAM)[queued]
    # A graph's nodes follow at once. Long holes between them are kernels that the profiler left out, as old CUPTI does.
    held = cause == Cause.OTHER_STREAM
    within = held & (first != op) & (end_ns - start_ns > _HOLE_NS)
    if (end_ns - start_ns)[within].sum() > 0.1 * (end_ns - start_ns)[held].sum():
        cause[held & (work.graphed[op] | work.graphed[before])] = Cause.UNRECORDED

    blames_wait = (wait >= 0) & np.isin(cause, (Cause.READ_BACK, Cause.COPY))
    return Gaps(start_ns, end_ns, cause, op, np.where(blames_wait, wait, work.call[op]))


def idle_ns(gaps: Gaps, which: Table, lo_ns: Table, hi_ns: Table) -> Table:
    """Of the chosen gaps, within each window. No gap crosses the start or the end of an operation, as windows do."""
    edges = np.searchsorted(gaps.start_ns, lo_ns), np.searchsorted(gaps.end_ns, hi_ns, "right")
    return sums((gaps.end_ns - gaps.start_ns) * which, edges[0], np.maximum(*edges))


def _has_others(work: Work) -> bool:
    """Whether there is another stream or rank to wait on."""
    streams = work.ops["stream"][~work.graphed]
    return bool(work.collective.any() or (streams != streams[:1]).any())


def _longest_launch_ns(work: Work) -> float:
    between_ns = np.diff(work.launched_ns[work.firsts])
    return float(np.clip(_LAUNCHES * np.median(between_ns), *_LAUNCH_NS)) if len(between_ns) else _LAUNCH_NS[0]
