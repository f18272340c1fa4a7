"""The times of single calls, from GPU operations whose `correlation` numbers the call that they belong to."""

from collections.abc import Sequence

import numpy as np

from workbench.records.events import KernelTime, Part
from workbench.records.tables import Table

_MOST_KERNELS = 200


def call_times(ops: Table) -> dict[Part, Table]:
    """In microseconds, for each call in order: its span, the sum of its durations, and their union."""
    ops = ops[np.lexsort((ops["start_ns"], ops["correlation"]))]
    firsts = np.flatnonzero(np.diff(ops["correlation"], prepend=-1))
    durations = ops["end_ns"] - ops["start_ns"]
    # Calls do not overlap, so one running maximum serves them all.
    reached = np.maximum.accumulate(ops["end_ns"])
    uncovered = reached - np.maximum(ops["start_ns"], np.append(ops["start_ns"][:1], reached[:-1]))
    times: dict[Part, Table] = {
        "call": _spans(ops),
        "sum": np.add.reduceat(durations, firsts),
        "busy": np.add.reduceat(uncovered.clip(min=0), firsts),
    }
    if ops["in_graph"].any():
        times["body"] = _spans(ops[ops["in_graph"]])
        times["prologue"] = np.add.reduceat(np.where(ops["in_graph"], 0, durations), firsts)
    return {part: values_ns / 1000 for part, values_ns in times.items()}


def _spans(ops: Table) -> Table:
    firsts = np.flatnonzero(np.diff(ops["correlation"], prepend=-1))
    return np.maximum.reduceat(ops["end_ns"], firsts) - ops["start_ns"][firsts]  # type: ignore[no-any-return]


def kernel_times(ops: Table, names: Sequence[str]) -> list[KernelTime]:
    """The costliest first."""
    calls = np.unique(ops["correlation"], return_inverse=True)[1]
    count, durations_us, rows = calls.max(initial=0) + 1, (ops["end_ns"] - ops["start_ns"]) / 1000, []
    for name in np.unique(ops["name"]):
        own = ops["name"] == name
        totals_us = np.bincount(calls[own], durations_us[own], count)
        # A kernel that only some calls launch has no typical call.
        total_us = float(np.median(totals_us) if totals_us.all() else totals_us.mean())
        rows.append(KernelTime(names[name], float(own.sum() / count), float(np.median(durations_us[own])), total_us))
    return sorted(rows, key=lambda row: -row.total_us)[:_MOST_KERNELS]
