"""Ranks side by side: how long each is in collectives, and how much of that is waiting for the others to arrive."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.analysis.steps.measuring import Kind
from workbench.records.tables import Table

_END_TOGETHER = 0.25  # as a share of the shorter one: the kernels of one collective end within so much, or
_END_WITHIN_NS = 20_000


@dataclass(frozen=True)
class Collectives:
    """For a step of one process."""

    total_us: float
    exposed_us: float  # with no other kernel running
    waiting_us: float | None  # for the last rank to start the same one. None where no other rank has it


def collectives(kinds: Sequence[Kind]) -> list[Collectives]:
    """Of the main kind of step of each process."""
    found = []
    for kind, (waiting_ns, matched) in zip(kinds, _waits(kinds), strict=True):
        work, measured = kind.work, kind.measured
        total_us, per_op_us = measured.busy_by(work.collective), np.zeros(len(work))
        others_us = measured.busy_by(~work.collective) if work.collective.any() else measured.busy_us
        per_op_us[work.collective] = waiting_ns / 1000
        waiting_us = min(kind.median_of(per_op_us), kind.median(total_us)) if matched.any() else None
        found.append(Collectives(kind.median(total_us), kind.median(measured.busy_us - others_us), waiting_us))
    return found


def slowest(kinds: Sequence[Kind], times: Sequence[Collectives]) -> int:
    """Ranks that meet in collectives have one step time, and the slowest is the one that the others wait for."""
    stepped = [index for index, kind in enumerate(kinds) if not kind.measured.found.whole] or range(len(kinds))
    if waited := [index for index in stepped if times[index].waiting_us is not None]:
        return min(waited, key=lambda index: (times[index].waiting_us, times[index].total_us))
    most_us = max(kinds[index].busy_us for index in stepped)
    return max(
        (index for index in stepped if kinds[index].busy_us >= most_us / 2), key=lambda index: kinds[index].time_us
    )


def _waits(kinds: Sequence[Kind]) -> list[tuple[Table, Table]]:
    """For each process's collectives: the time until the last rank began the same one, and whether any other had it.

    One collective ends on all its ranks at once. So its kernels are neighbours by their ends, and overlap.
    """
    parts = [kind.work.ops[kind.work.collective] for kind in kinds]
    ops = np.concatenate(parts)
    order = np.lexsort((ops["end_ns"], ops["name"]))
    starts, ends, names = (ops[column][order] for column in ("start_ns", "end_ns", "name"))
    near_ns = np.maximum(_END_TOGETHER * np.minimum((ends - starts)[1:], (ends - starts)[:-1]), _END_WITHIN_NS)
    same = (names[1:] == names[:-1]) & (starts[1:] < ends[:-1]) & (np.diff(ends) <= near_ns)
    same &= np.diff(ops["process"][order]) != 0
    firsts = np.flatnonzero(np.append(True, ~same))[: len(ops)]
    sizes = np.diff(firsts, append=len(ops))
    waiting_ns, matched = np.zeros(len(ops), np.int64), np.zeros(len(ops), bool)
    if len(ops):
        waiting_ns[order] = np.minimum(np.repeat(np.maximum.reduceat(starts, firsts), sizes), ends) - starts
        matched[order] = np.repeat(sizes > 1, sizes)
    edges = np.cumsum([len(part) for part in parts])[:-1]
    return list(zip(np.split(waiting_ns, edges), np.split(matched, edges), strict=True))
