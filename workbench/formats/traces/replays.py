"""Ties each replay to the capture that made its graph, so that its kernels get their operator, module and line.

A profile names no graph, so the evidence is the kernels. ROCm's profiler names the kernel of each captured launch.
CUDA's does not, and there an eager run of the same operator, such as the warm-up, says what it launches.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from workbench.analysis.accounting import Role, account_rows
from workbench.analysis.names import demangle
from workbench.analysis.steps.arrays import hashed, members, rows, sums
from workbench.formats.traces.trace import Column, Trace
from workbench.records.tables import CallKind, OpKind, Table

_ORIGIN = ("operator", "module", "site")
_KNOWN_SHARE = 0.8  # of a capture's kernels, whose names must have been seen


@dataclass(frozen=True)
class Match:
    order: Column  # the captured call behind each of the replay's operations
    proven: bool  # by names, and not by counts alone


def join_replays(trace: Trace, apart: Column) -> Column:
    """`apart` are the graph launches, as rows of the calls, with no capture before them in their own file. Only names
    tie those to a capture. Gives the ones that none did."""
    ops, calls = trace.ops, trace.calls
    if not (calls["kind"] == CallKind.BEGIN_CAPTURE).any():
        return apart
    accounting = account_rows(ops, calls)
    captured = np.flatnonzero(accounting.call_role == Role.CAPTURED)
    captured = captured[np.argsort(accounting.call_capture[captured], kind="stable")]
    by_length = defaultdict(list)
    for own in (
        np.split(captured, 1 + np.flatnonzero(np.diff(accounting.call_capture[captured]))) if len(captured) else ()
    ):
        kernels = own[calls["kind"][own] == CallKind.LAUNCH]
        by_length[int(calls["process"][own[0]]), len(own)].append(own)
        if 0 < len(kernels) < len(own):  # some profilers record no copy or memset within a replay
            by_length[int(calls["process"][own[0]]), len(kernels)].append(kernels)
    matcher = _Matcher(trace, rows(ops, accounting.op_role == Role.EAGER))

    replayed = np.flatnonzero((accounting.op_role == Role.IN_GRAPH) & (accounting.op_call >= 0))
    replayed = replayed[np.lexsort((ops["start_ns"][replayed], accounting.op_call[replayed]))]
    launches, lo, counts = np.unique(accounting.op_call[replayed], return_index=True, return_counts=True)
    place, _ = members(np.zeros_like(counts), counts)
    content = sums(hashed(ops["name"][replayed], ops["process"][replayed], place), lo, lo + counts)
    order = np.argsort(content, kind="stable")
    proven = np.zeros(len(calls), bool)
    for alike in np.split(order, 1 + np.flatnonzero(np.diff(content[order]))) if len(order) else ():
        body = rows(ops, replayed[lo[alike[0]] :][: counts[alike[0]]])
        found = [
            (own, match) for own in by_length[int(body["process"][0]), len(body)] if (match := matcher.match(body, own))
        ]
        found = [pair for pair in found if pair[1].proven] or found
        if found and not found[0][1].proven:
            alike = alike[~np.isin(launches[alike], apart)]
        if found:
            proven[launches[alike]] = found[0][1].proven
            own = replayed[members(lo[alike], lo[alike] + counts[alike])[0]]
            for column in _ORIGIN:
                # Where several captures fit, as the layers of a piecewise model do, only what they agree on is known.
                values = np.stack([calls[column][match.order] for _, match in found])
                ops[column][own] = np.tile(values[0] * (values == values[0]).all(axis=0), len(alike))
    return np.asarray(apart[~proven[apart]])


class _Matcher:
    def __init__(self, trace: Trace, eager: Table) -> None:
        self._calls = trace.calls
        used = np.union1d(trace.ops["name"], trace.calls["kernel"]).tolist()
        keys: dict[str, int] = {"": 0}
        self._key = np.zeros(len(trace.names.texts), int)  # one for a symbol and its demangled form
        for name in used:
            self._key[name] = keys.setdefault(demangle(trace.names.texts[name]).removesuffix(".kd"), len(keys))
        eager = rows(eager, (eager["kind"] == OpKind.KERNEL) & (eager["operator"] != 0))
        self._operators = np.unique(eager["operator"])
        self._launched = np.unique(hashed(eager["operator"], self._key[eager["name"]]))

    def match(self, body: Table, own: Column) -> Match | None:
        calls = rows(self._calls, own)
        launch, ran, named = calls["kind"] == CallKind.LAUNCH, self._key[body["name"]], self._key[calls["kernel"]]
        if launch.any() and named[launch].all():
            if (ran == named)[launch].all():
                return Match(own, True)
            # Branches run in any order. Each kernel's own launches still come in theirs.
            ran = ran * np.isin(ran, named[launch])
            if not np.array_equal(np.sort(ran), np.sort(named)):
                return None
            return Match(own[np.argsort(named, kind="stable")][np.argsort(np.argsort(ran, kind="stable"))], True)
        # The driver may run a copy or a memset of a graph as a kernel of its own.
        if (launch & (body["kind"] != OpKind.KERNEL)).any():
            return None
        known = launch & np.isin(calls["operator"], self._operators)
        if not np.isin(hashed(calls["operator"], ran)[known], self._launched).all():
            return None
        proven = bool(known.any() and known.sum() >= _KNOWN_SHARE * launch.sum())
        return Match(own, proven) if proven or len(np.unique(body["stream"])) == 1 else None
