"""What is lit up: a launch with the work that it caused, or everything of a name."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from workbench.analysis.accounting import Accounting, Role
from workbench.analysis.names import demangle, full_name, shorten
from workbench.analysis.timeline.bars import Track
from workbench.analysis.timeline.place import Kind, Pick
from workbench.records.events import Graph
from workbench.records.recording import Recording
from workbench.records.tables import OpKind, RangeKind, Table

Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Focus:
    """Masks beside the recording's tables."""

    ops: Mask
    calls: Mask
    ranges: Mask

    def of(self, kind: Kind) -> Mask:
        return {"call": self.calls, "range": self.ranges}.get(kind, self.ops)

    @property
    def empty(self) -> bool:
        return not (self.ops.any() or self.calls.any() or self.ranges.any())

    def covers(self, bars: pd.DataFrame) -> Mask:
        calls, ops = len(self.ranges), len(self.ranges) + len(self.calls)
        first = np.array([ops if track > Track.HOST else calls if track == Track.HOST else 0 for track in Track])
        rows = first[bars["track"].to_numpy()] + bars["row"].to_numpy()
        return np.asarray(np.concatenate((self.ranges, self.calls, self.ops))[rows])


def picked_row(recording: Recording, pick: Pick) -> Any:
    """None if there is no such row, as in a link to another recording."""
    table = {"call": recording.calls, "range": recording.ranges}.get(pick.kind, recording.ops)
    return table[pick.row] if pick.row < len(table) else None


def named(recording: Recording, text: str) -> Focus:
    """Operations and their launches, host calls and ranges, that have each word of the text in any case: in their
    symbol, or in any name that the timeline shows for them."""
    names = [f"{demangle(name)} {full_name(name)} {shorten(name)}".casefold() for name in recording.names]
    ops, calls, ranges = recording.ops, recording.calls, recording.ranges
    found = [np.ones(len(table), bool) for table in (ops, calls, ranges)]
    for word in text.casefold().replace("·", " ").replace("…", " ").split():
        hit = np.array([word in name for name in names])
        found[0] &= _has(ops, hit, [kind for kind in OpKind if word in kind.name.lower()])
        found[1] &= hit[calls["kernel"]] | hit[calls["name"]]
        found[2] &= _has(ranges, hit, [kind for kind in RangeKind if word in kind.name.lower()])
    return Focus(*found)


def _has(table: Table, hit: Mask, kinds: Sequence[int]) -> Mask:
    """A row with no name is shown by its kind."""
    return np.asarray(hit[table["name"]] | ((table["name"] == 0) & np.isin(table["kind"], kinds)))


def family(recording: Recording, accounting: Accounting, pick: Pick) -> Focus:
    """The pick, its launch, and all that the launch caused. A range stands for the calls made inside it."""
    tables = recording.ops, recording.calls, recording.ranges
    ops, calls, ranges = (np.zeros(len(table), bool) for table in tables)
    if pick.kind == "range":
        ranges[pick.row] = True
        calls |= _inside(recording.calls, recording.ranges[pick.row])
    elif pick.kind == "call":
        calls[pick.row] = True
    else:
        ops[pick.row] = True
        calls[accounting.op_call[pick.row] : accounting.op_call[pick.row] + 1] = True  # empty for -1, which is none
    ops |= np.append(calls, False)[accounting.op_call]
    if pick.kind == "call" and accounting.call_role[pick.row] == Role.CAPTURED:
        graph = accounting.captures[accounting.call_capture[pick.row]].graph
        if node := _nodes_by_call(recording, accounting, graph).get(pick.row):
            ops |= runs_of_node(recording, accounting, graph, node)
    elif pick.kind == "op" and (node := int(recording.ops["node"][pick.row])) and accounting.op_call[pick.row] >= 0:
        made = _nodes_by_call(recording, accounting, int(recording.calls["graph"][accounting.op_call[pick.row]]))
        calls[[call for call, its_node in made.items() if its_node == node]] = True
    return Focus(ops, calls, ranges)


def runs_of_node(recording: Recording, accounting: Accounting, graph: int, node: int) -> Mask:
    """The operations that a node, numbered from 1, became in each replay."""
    graphs = np.append(recording.calls["graph"], 0)[accounting.op_call]
    return np.asarray((recording.ops["node"] == node) & (graphs == graph))


def _inside(calls: Table, span: Any) -> Mask:
    during = (calls["start_ns"] >= span["start_ns"]) & (calls["start_ns"] <= span["end_ns"])
    return np.asarray(during & (calls["thread"] == span["thread"]))


def _nodes_by_call(recording: Recording, accounting: Accounting, number: int) -> dict[int, int]:
    """The node that each captured launch made. Those of one kernel and line pair off in order, if they are as many."""
    nodes, launches = defaultdict(list), defaultdict(list)
    graph = next((graph for graph in recording.all(Graph) if graph.number == number), Graph(number))
    for position, node in enumerate(graph.nodes, 1):
        nodes[node.name * (node.kind == "kernel"), node.site].append(position)
    own = [index for index, capture in enumerate(accounting.captures) if capture.graph == number]
    rows = np.flatnonzero((accounting.call_role == Role.CAPTURED) & np.isin(accounting.call_capture, own))
    for row, (kernel, site) in zip(rows.tolist(), recording.calls[["kernel", "site"]][rows].tolist(), strict=True):
        launches[recording.names[kernel], site].append(row)
    paired = (zip(rows, nodes[key], strict=True) for key, rows in launches.items() if len(rows) == len(nodes[key]))
    return {row: node for pairs in paired for row, node in pairs}
