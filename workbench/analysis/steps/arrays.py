"""Array plumbing for the step analysis. A step is a slice `lo:hi` of some array."""

from collections.abc import Callable, Sequence

import numpy as np

from workbench.records.tables import Table


def hashed(*columns: Table) -> Table:
    """A well-mixed 64-bit number for each row, so that a sum of them stands for a multiset."""
    mixed = np.full(len(columns[0]), 0x9E3779B97F4A7C15, np.uint64)
    for column in columns:
        mixed = (mixed ^ column.astype(np.uint64)) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0x94D049BB133111EB)
        mixed ^= mixed >> np.uint64(32)
    return mixed


def numbered(values: Table) -> Table:
    """Each value's place among the distinct ones. Those are few, and NumPy sorts a narrow type in linear time."""
    ordered = np.sort(values)
    distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
    return np.searchsorted(distinct, values).astype(np.min_scalar_type(len(distinct)))


def sums(values: Table, lo: Table, hi: Table) -> Table:
    """Of each slice."""
    totals = np.cumsum(values)
    totals = np.concatenate((np.zeros(1, totals.dtype), totals))
    return np.asarray(totals[hi] - totals[lo])


def members(lo: Table, hi: Table) -> tuple[Table, Table]:
    """Every position in the slices, and the number of the slice that it is in."""
    owner = np.repeat(np.arange(len(lo)), hi - lo)
    return np.arange(len(owner)) + (lo - (np.cumsum(hi - lo) - (hi - lo)))[owner], owner


def unions(groups: Table, starts: Table, ends: Table, count: int) -> Table:
    """For each of `count` groups, the length that its intervals cover."""
    times, owners = np.concatenate((starts, ends)), np.concatenate((groups, groups))
    order = np.lexsort((times, owners))
    open_ = np.cumsum(np.where(order < len(starts), 1, -1))[:-1] > 0
    return np.bincount(owners[order][:-1][open_], np.diff(times[order])[open_], count).astype(float)


def by_name(names: Sequence[str], column: Table, question: Callable[[str], object], dtype: type = bool) -> Table:
    """An answer for each row of a name column, asked once for each name."""
    answers: Table = np.zeros(len(names), dtype)
    used = np.flatnonzero(np.bincount(column))
    answers[used] = [question(names[index]) for index in used.tolist()]
    return np.asarray(answers[column])


def rows(table: Table, which: Table) -> Table:
    """`table[which]`. NumPy copies structured rows field by field, and opaque ones several times faster."""
    return table.view(f"V{table.dtype.itemsize}")[which].view(table.dtype)
