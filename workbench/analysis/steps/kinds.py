"""Keeps unlike steps apart, such as prefill and decode. Times play no part, so a slow step stays with its kind."""

from collections.abc import Sequence

import numpy as np

from workbench.analysis.steps.arrays import hashed, members, sums
from workbench.analysis.steps.work import Work
from workbench.records.tables import Table

MOST_KINDS = 6
_BUCKETS = 251
_ALIKE, _ALIKE_WHEN_STEADY = 0.75, 0.9  # the share of two steps' operations that they have in common
_SIZE_FACTOR = 4.0  # between the threads that two like steps launch
_ALIKE_SIZE_WHEN_STEADY = 2.0


def kinds_of(work: Work, lo: Table, hi: Table, phases: Sequence[str]) -> Table:
    """A number for each step's kind, from 0. Steps beyond `MOST_KINDS` kinds share the last."""
    ops, phase = work.ops, np.unique(phases, return_inverse=True)[1]
    exact = hashed(ops["name"], work.graphed)
    threads = np.maximum(ops["grid"], 1).prod(axis=1, dtype=float) * np.maximum(ops["block"], 1).prod(
        axis=1, dtype=float
    )
    size = np.log(np.maximum(sums(threads, lo, hi), 1))
    _, first, group, counts = np.unique(
        hashed(sums(exact, lo, hi), phase, np.rint(size * 2)),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    # Where most steps launch the very same kernels, other kernels mark another kind. Where shapes vary, they do not.
    steady = counts.max() >= max(2, len(lo) / 2)
    at, owner = members(lo[first], hi[first])
    bucket = ((exact if steady else hashed(work.families, work.graphed))[at] % np.uint64(_BUCKETS)).astype(int)
    held = np.bincount(owner * _BUCKETS + bucket, minlength=len(first) * _BUCKETS).reshape(-1, _BUCKETS)
    kind, size, phase = np.full(len(first), MOST_KINDS - 1), size[first], phase[first]
    left = np.ones(len(first), bool)
    for number in range(MOST_KINDS - 1):
        if not left.any():
            break
        commonest = np.flatnonzero(left & (counts == counts[left].max()))
        model = commonest[np.argsort(size[commonest])[len(commonest) // 2]]
        shared = np.minimum(held, held[model]).sum(axis=1) / np.maximum(held, held[model]).sum(axis=1)
        alike = shared >= (_ALIKE_WHEN_STEADY if steady else _ALIKE)
        alike &= np.abs(size - size[model]) <= np.log(_ALIKE_SIZE_WHEN_STEADY if steady else _SIZE_FACTOR)
        alike &= left & (phase == phase[model])
        kind[alike], left = number, left & ~alike
    return np.asarray(kind[group])
