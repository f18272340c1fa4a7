"""Spans that nest within each thread, such as Python calls, operators and named ranges."""

import numpy as np

from workbench.records.tables import Table


def innermost(spans: Table, threads: Table, times_ns: Table) -> Table:
    """For each time, the innermost of its thread's nested spans that holds it, or -1."""
    found = np.full(len(times_ns), -1)
    for thread in np.intersect1d(spans["thread"], threads):
        own, asked = np.flatnonzero(spans["thread"] == thread), np.flatnonzero(threads == thread)
        own = own[np.lexsort((-spans["end_ns"][own], spans["start_ns"][own]))]
        inner = _innermost(spans["start_ns"][own], spans["end_ns"][own], times_ns[asked])
        found[asked] = np.append(own, -1)[inner]
    return found


def outermost(spans: Table) -> Table:
    """The positions of the spans that no other of their thread holds."""
    kept = [np.zeros(0, int)]
    for thread in np.unique(spans["thread"]):
        own = np.flatnonzero(spans["thread"] == thread)
        own = own[np.lexsort((-spans["end_ns"][own], spans["start_ns"][own]))]
        ends = spans["end_ns"][own]
        kept.append(own[np.append(True, ends[1:] > np.maximum.accumulate(ends)[:-1])])
    return np.sort(np.concatenate(kept))


def _innermost(starts: Table, ends: Table, times: Table) -> Table:
    """The depth at a time is the spans begun less those ended, and the span wanted is the latest of that depth."""
    count, ended = len(starts), np.sort(ends)
    depths = np.arange(1, count + 1) - np.searchsorted(ended, starts, "right")
    begun = np.searchsorted(starts, times, "right")
    depth_then = begun - np.searchsorted(ended, times, "right")
    keys = np.sort(depths * count + np.arange(count))
    latest = keys[np.searchsorted(keys, depth_then * count + begun - 1, "right") - 1] % count
    return np.where((starts[latest] <= times) & (times < ends[latest]), latest, -1)
