"""A step's GPU work and its idle gaps, totalled by operator, module, line, range or kernel, the costliest first."""

import re
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from workbench.analysis.names import shorten
from workbench.analysis.nesting import innermost
from workbench.analysis.steps.arrays import members, rows
from workbench.analysis.steps.gaps import Cause
from workbench.analysis.steps.markers import family
from workbench.analysis.steps.measuring import Kind
from workbench.analysis.words import place
from workbench.records.tables import OpKind, RangeKind, Table

By = Literal["operator", "module", "line", "range", "kernel"]
GROUPINGS: tuple[By, ...] = get_args(By)


@dataclass(frozen=True)
class Row:
    name: str  # empty where the profile does not say
    per_step: float  # operations, or gaps
    time_us: float  # in a step
    op: int  # a row of `recording.ops`: the longest of them in the typical step, or the one after the longest gap
    span_ns: tuple[int, int]  # of that operation or gap
    line: str = ""  # where that one comes from
    cause: Cause | None = None


def groupings(kind: Kind, *, graphed: bool | None = None) -> list[By]:
    """Those of which the profile says something: for the work in graphs, outside them, or all of it."""
    at, _ = kind.positions(np.array([kind.typical]))
    at = at if graphed is None else at[kind.work.graphed[at] == graphed]
    if graphed and not (kind.work.ops["site"][at].any() or kind.work.ops["operator"][at].any()):
        return ["kernel"]
    return [by for by in GROUPINGS if any(labels(kind, by, at, own=True)[0])]


def rankings(kind: Kind) -> list[dict[By, list[Row]]]:
    """Of the gaps, the work outside graphs, and the work in them."""
    work = (
        {by: ranked_work(kind, by, graphed=graphed) for by in groupings(kind, graphed=graphed)}
        for graphed in (False, True)
    )
    return [{by: ranked_gaps(kind, by) for by in groupings(kind)}, *work]


def ranked_work(kind: Kind, by: By, *, graphed: bool, kernels_only: bool = False) -> list[Row]:
    """`kernels_only` leaves out copies and collectives."""
    work, (at, _) = kind.work, kind.positions(kind.usual)
    at = at[
        (work.graphed[at] == graphed)
        & (~(work.collective | (work.ops["kind"] != OpKind.KERNEL))[at] | (not kernels_only))
    ]
    names, which = labels(kind, by, at)
    spans = work.ops["start_ns"][at], work.ops["end_ns"][at]
    return _totals(kind, names, which, at, spans, work.ops["site"][at], 1.0)


def ranked_gaps(kind: Kind, by: By) -> list[Row]:
    """A gap is laid to the call that waited or copied, and otherwise to the launch that ended it."""
    measured, gaps, calls = kind.measured, kind.measured.gaps, kind.work.recording.calls
    lo = np.searchsorted(gaps.start_ns, measured.start_ns[kind.usual])
    own, _ = members(lo, np.maximum(lo, np.searchsorted(gaps.end_ns, measured.end_ns[kind.usual], "right")))
    at, call = gaps.op[own], np.where(gaps.call[own] == kind.work.call[gaps.op[own]], -1, gaps.call[own])
    names, which = labels(kind, by, at, call)
    sites = np.where(call >= 0, np.append(calls["site"], 0)[call], _origin(kind, "site", at))
    spans = gaps.start_ns[own], gaps.end_ns[own]
    # So that they add up to the median idle time.
    scale = kind.idle_us * _divisor(kind) / max(float((spans[1] - spans[0]).sum()) / 1000, 1e-9)
    found = []
    for cause in Cause:
        some = gaps.cause[own] == cause
        parts = which[some], at[some], (spans[0][some], spans[1][some]), sites[some]
        found += _totals(kind, names, *parts, scale, cause)
    return sorted(found, key=lambda row: -row.time_us)


def labels(kind: Kind, by: By, at: Table, call: Table | None = None, *, own: bool = False) -> tuple[list[str], Table]:
    """The distinct labels of some operations, and each one's. Where `call` is not -1, that host call's stands instead.

    Unless only its `own` will do, work with no operator goes by its kernel.
    """
    work, recording = kind.work, kind.work.recording
    call = np.full(len(at), -1) if call is None else call

    def column(name: str, of_op: Table) -> Table:
        return np.where(call >= 0, np.append(recording.calls[name], 0)[call], of_op)

    kernels = column("name", work.ops["name"][at])
    if by == "range":
        times_ns = column("start_ns", work.launched_ns[at])
        keys = _range_names(kind, column("thread", work.of_call("thread")[at]), times_ns)
    elif by == "operator":
        operators = column("operator", work.ops["operator"][at])
        keys = np.where((operators != 0) | own, operators, -kernels)
    else:
        source = {"module": "module", "line": "site"}.get(by)
        keys = column(source, _origin(kind, source, at)) if source else -kernels
    used, which = np.unique(keys, return_inverse=True)
    texts = [_label(kind, by, key) for key in used.tolist()]
    distinct = {text: index for index, text in enumerate(dict.fromkeys(texts))}
    return list(distinct), np.array([distinct[text] for text in texts], int)[which]


def _origin(kind: Kind, column: str, at: Table) -> Table:
    """A replayed kernel whose capture is unknown has the line and the module of the replay."""
    known = kind.work.ops[column][at]
    return np.where(known != 0, known, kind.work.of_call(column)[at])


def _label(kind: Kind, by: By, key: int) -> str:
    recording = kind.work.recording
    if by == "line":
        return line_of(kind, key)
    name = shorten(recording.names[-key]) if key < 0 else recording.names[key]
    # The profiler numbers each instance of a module, and a row for each would hide what all the layers cost.
    return re.sub(r"_\d+(?=/|$)", "", name) if by == "module" else family(name) if by == "range" else name


def line_of(kind: Kind, site: int) -> str:
    known = kind.work.recording.sites.get(site)
    return f"{place(kind.work.recording, site)} {known.function}".strip() if known else ""


def _range_names(kind: Kind, threads: Table, times_ns: Table) -> Table:
    """The innermost of the thread's own, or else of the thread that has the most: backward's has none."""
    recording, ranges = kind.work.recording, kind.work.recording.ranges
    step, used = family(kind.measured.found.by), np.unique(ranges["name"]).tolist()
    names = [name for name in used if family(text := recording.names[name]) != step and not text.startswith("aten::")]
    ours = (ranges["process"] == kind.work.process) & (ranges["kind"] == RangeKind.USER)
    ranges = rows(ranges, ours & np.isin(ranges["name"], names))
    if not len(ranges):
        return np.zeros(len(threads), int)
    owners, counts = np.unique(ranges["thread"], return_counts=True)
    inner = innermost(ranges, threads, times_ns)
    inner = np.where(inner >= 0, inner, innermost(ranges, np.full(len(threads), owners[np.argmax(counts)]), times_ns))
    return np.asarray(np.append(ranges["name"], 0)[inner])


def _divisor(kind: Kind) -> int:
    return 1 if kind.measured.found.whole else len(kind.usual)


def _totals(
    kind: Kind,
    names: list[str],
    which: Table,
    at: Table,
    spans_ns: tuple[Table, Table],
    sites: Table,
    scale: float,
    cause: Cause | None = None,
) -> list[Row]:
    (start_ns, end_ns), measured, steps = spans_ns, kind.measured, _divisor(kind)
    typical = (start_ns >= measured.start_ns[kind.typical]) & (start_ns < measured.end_ns[kind.typical])
    order = np.lexsort((start_ns - end_ns, ~typical, which))
    used, firsts, counts = np.unique(which[order], return_index=True, return_counts=True)
    totals_us = np.bincount(which, end_ns - start_ns)[used] / 1000 * scale / steps
    found = [
        Row(
            names[key],
            count / steps,
            us,
            int(kind.work.row[at[one]]),
            (int(start_ns[one]), int(end_ns[one])),
            line_of(kind, int(sites[one])),
            cause,
        )
        for key, count, us, one in zip(used.tolist(), counts.tolist(), totals_us.tolist(), order[firsts], strict=True)
    ]
    return sorted(found, key=lambda row: -row.time_us)
