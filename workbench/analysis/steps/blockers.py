"""What would break the capture of a step: waits for the GPU, copies from pageable memory, and shapes that change."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from workbench.analysis.names import shorten
from workbench.analysis.steps.arrays import hashed
from workbench.analysis.steps.measuring import Kind
from workbench.analysis.steps.ranking import labels
from workbench.records.tables import Table

What = Literal["read-back", "synchronisation", "pageable copy", "changing shape"]
FIXES: dict[What, str] = {
    "read-back": "Keep the value on the GPU, with torch.where or a mask for a branch. Else end the graph here.",
    "synchronisation": "Take it out, or order the streams with wait_stream or an event, which can be captured.",
    "pageable copy": "Make the tensor on the GPU before the capture. If it changes, fill a pinned buffer in place.",
    "changing shape": "Pad to one shape, or to a few with a graph for each. Keep lengths in a GPU tensor.",
}
AT_THE_EDGE = "It comes before or after all of the step's kernels, so leave it outside the capture."


@dataclass(frozen=True)
class Blocker:
    what: What
    operator: str
    site: int
    range: str  # the innermost named one, for a profile with no stacks
    per_step: float
    at_edge: bool  # no kernel of the step lies on one side of it
    row: int  # of an operation in `recording.ops` that shows it
    detail: str = ""

    @property
    def fix(self) -> str:
        return AT_THE_EDGE if self.at_edge else FIXES[self.what]


def blockers(kind: Kind) -> list[Blocker]:
    """In the order in which a step meets them, with those at its edges last."""
    found = [*_waits(kind), *([] if kind.measured.found.whole else _changes(kind))]
    return sorted(found, key=lambda each: each.at_edge)


def _waits(kind: Kind) -> Iterator[Blocker]:
    work, (at, step) = kind.work, kind.positions()
    calls, names, count = work.recording.calls, work.recording.names, len(kind.steps)
    kernels = np.cumsum(work.computes)
    found = kind.measured.found
    before = kernels[at] - np.append(0, kernels)[found.lo[kind.steps]][step]
    edge = (before == 0) | (kernels[at] == kernels[found.hi[kind.steps] - 1][step])
    waited, copied = work.sync[at] >= 0, (work.to_host | work.to_device)[at]
    tests: dict[What, Table] = {
        "read-back": work.to_host[at] & waited,
        "pageable copy": work.to_device[at] & (work.pageable[at] | waited),
        "synchronisation": waited & ~copied & ~edge,
    }
    listed = []
    for what, test in tests.items():
        own = at[test]
        call = work.sync[own] if what == "synchronisation" else work.call[own]
        operator, site = (np.append(calls[column], 0)[call] for column in ("operator", "site"))
        ranges, which = labels(kind, "range", own)
        _, firsts, counts = np.unique(
            hashed(operator, site, which * (site == 0), edge[test]), return_index=True, return_counts=True
        )
        for first, times in zip(firsts.tolist(), counts.tolist(), strict=True):
            name = names[operator[first]] or (names[calls["name"][call[first]]] if call[first] >= 0 else "")
            place = int(site[first]), ranges[which[first]]
            per_step = times / (1 if found.whole else count)
            blocker = Blocker(what, name, *place, per_step, bool(edge[test][first]), int(work.row[own[first]]))
            listed.append((own[first] - found.lo[kind.steps][step[test][first]], blocker))
    yield from (blocker for _, blocker in sorted(listed, key=lambda pair: pair[0]))


def _changes(kind: Kind) -> Iterator[Blocker]:
    """The first operator of each line whose launches are not the same in every step. One odd step is a warm-up."""
    work, (at, step) = kind.work, kind.positions()
    eager = ~work.graphed[at] & ~work.collective[at]
    at, step, count = at[eager], step[eager], len(kind.steps)
    if count < 2 or not len(at):
        return
    ops, names, shapes = work.ops, work.recording.names, work.of_call("shapes")[at]
    who = np.where(ops["operator"] != 0, ops["operator"], work.families)[at]
    _, firsts, group = np.unique(hashed(who, ops["site"][at]), return_index=True, return_inverse=True)
    sizes = hashed(shapes, ops["bytes"][at], *ops["grid"][at].T)
    cells, cell = np.unique(group * count + step, return_inverse=True)
    totals = np.zeros(len(cells), np.uint64)
    np.add.at(totals, cell, sizes)
    _, of_variant, uses = np.unique(hashed(cells // count, totals), return_index=True, return_counts=True)
    commonest = np.zeros(len(firsts), int)
    np.maximum.at(commonest, (cells // count)[of_variant], uses)
    changing = np.flatnonzero(np.bincount(cells // count) - commonest >= (2 if count > 3 else 1))
    by_site: dict[int, list[int]] = {}
    for index in changing[np.argsort(firsts[changing])].tolist():
        by_site.setdefault(int(ops["site"][at[firsts[index]]]), []).append(index)
    for site, (index, *others) in by_site.items():
        own = np.flatnonzero(group == index)
        op = ops[at[own[0]]]
        detail = _first_change(kind, at[own], step[own]) + f" {len(others):,} more operators change too." * bool(others)
        name = names[op["operator"]] or shorten(names[op["name"]])
        yield Blocker(
            "changing shape",
            name,
            site,
            labels(kind, "range", at[own[:1]])[0][0],
            len(own) / count,
            False,
            int(work.row[at[own[0]]]),
            detail.strip(),
        )


def _first_change(kind: Kind, at: Table, step: Table) -> str:
    work = kind.work
    ops, shapes = work.ops, work.of_call("shapes")
    first = at[step == step[0]]
    for other in np.unique(step)[1:9].tolist():
        for a, b in zip(first.tolist(), at[step == other].tolist(), strict=False):
            if shapes[a] != shapes[b]:
                return f"Its inputs were {work.recording.names[shapes[a]]}, then {work.recording.names[shapes[b]]}."
            if ops["bytes"][a] != ops["bytes"][b]:
                return f"It moved {ops['bytes'][a]:,} bytes, then {ops['bytes'][b]:,}."
            if (ops["grid"][a] != ops["grid"][b]).any():
                return f"Its grid was {ops['grid'][a].tolist()}, then {ops['grid'][b].tolist()}."
    return "The number of its launches changes."
