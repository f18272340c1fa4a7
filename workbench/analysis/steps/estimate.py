"""What a step would take as one graph. It is an estimate, and enters no measured ratio.

A graph runs the same kernels with no host between them. So it takes their time, a little more for each node, and one
launch. What the host took without the profiler is not in a profile, and so the gain is a range.
"""

from dataclasses import dataclass

import numpy as np

from workbench.analysis.steps.arrays import by_name, hashed
from workbench.analysis.steps.gaps import Cause
from workbench.analysis.steps.measuring import Kind
from workbench.records.tables import OpKind, Table

NODE_US = 0.4  # from the end of one kernel of a graph to the start of the next
COPY_NODE_US = 1.5  # the same round a copy or a memset, which is handed to another engine
LAUNCH_US = 8.0  # from a graph's launch to its first kernel, and from its last to the host's waking
_LATENCY_US = 5.0  # so much of a kernel leaves room on the GPU for another. The rest fills it
ERROR = 0.2
_SLOWDOWN, _SLOWDOWN_WITH_STACKS = 2.0, 3.0  # the most by which profiling stretches the host's time
_WORTH_IT = 1.1


@dataclass(frozen=True)
class Estimate:
    graphed_us: float
    least_gain: float  # in times faster than the step is without the profiler
    most_gain: float
    is_one_graph: bool  # already, with at most copies and a prologue beside it

    @property
    def helps(self) -> bool:
        return self.most_gain >= _WORTH_IT


def estimate(kind: Kind) -> Estimate:
    work, measured = kind.work, kind.measured
    nodes_us = np.where(np.isin(work.ops["kind"], (OpKind.COPY, OpKind.MEMSET)), COPY_NODE_US, NODE_US)
    waits = kind.median_of(work.sync >= 0) > 0
    # Work that is in a graph already has shown what lies between its nodes.
    within_us = kind.median(measured.idle_by(_within_graphs(kind)), timed=True)
    within_us += kind.idle_by_cause_us.get(Cause.UNRECORDED, 0.0)
    in_order_us = kind.busy_us + kind.median_of(nodes_us * ~work.graphed)
    graphed_us = min(in_order_us, _in_parallel_us(kind, nodes_us)) + within_us + LAUNCH_US * waits
    step_us = max(kind.time_us - kind.between_us, kind.busy_us)
    graphed_us = min(graphed_us, step_us) if measured.has_next[kind.timed].all() else graphed_us
    launching = np.zeros(len(work), bool)
    launching[work.firsts] = True
    eager = work.computes & ~work.graphed & (work.of_call("prologue") == 0)
    if kind.median_of(launching & work.graphed) == 1 and not kind.median_of(eager):
        return Estimate(graphed_us, 1.0, 1.0, is_one_graph=True)

    slowdown = _SLOWDOWN_WITH_STACKS if work.recording.sites else _SLOWDOWN
    idle = kind.idle_by_cause_us
    stays_us = idle.get(Cause.OTHER_STREAM, 0.0) + kind.between_us
    kept_us = stays_us + idle.get(Cause.OTHER_CODE, 0.0) / slowdown
    unprofiled_us = max(step_us / slowdown, kind.busy_us) + kind.between_us
    least = unprofiled_us / max(graphed_us * (1 + ERROR) + kept_us, 1e-3)
    most = (step_us + kind.between_us) / max(graphed_us + stays_us, 1e-3)
    return Estimate(graphed_us, max(1.0, min(least, most)), max(1.0, most), is_one_graph=False)


def _within_graphs(kind: Kind) -> Table:
    gaps, work = kind.measured.gaps, kind.work
    first = np.zeros(len(work), bool)
    first[work.firsts] = True
    return np.asarray(work.graphed[gaps.op] & ~first[gaps.op] & (gaps.cause == Cause.DISPATCH))


def _in_parallel_us(kind: Kind, nodes_us: Table) -> float:
    """A slow host hides that streams could overlap. In a graph they do, from each wait between streams to the next."""
    work, calls, (at, step) = kind.work, kind.work.recording.calls, kind.positions()
    joining = by_name(work.recording.names, calls["name"], lambda name: "StreamWaitEvent" in name)
    joins_ns = calls["start_ns"][joining & (calls["process"] == work.process)]
    if not len(joins_ns):
        return np.inf
    ops, waited = work.ops, np.cumsum(np.append(False, work.sync[:-1] >= 0))
    new = np.diff(hashed(step, np.searchsorted(joins_ns, work.launched_ns[at]), waited[at]), prepend=np.uint64(0)) != 0
    stretch, took_us = np.cumsum(new) - 1, (ops["end_ns"] - ops["start_ns"])[at] / 1000
    streams = (ops["stream"] * ~work.graphed)[at]  # a replay is launched on one, whatever its branches run on
    _, first, chain = np.unique(hashed(stretch, streams), return_index=True, return_inverse=True)
    longest_us = np.bincount(stretch, (took_us - _LATENCY_US).clip(min=0) * (work.computes & ~work.collective)[at])
    np.maximum.at(longest_us, stretch[first], np.bincount(chain, took_us + (nodes_us * ~work.graphed)[at]))
    totals_us = np.bincount(step[new], longest_us)
    return float(totals_us.sum() if kind.measured.found.whole else np.median(totals_us))
