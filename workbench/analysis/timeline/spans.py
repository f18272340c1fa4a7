"""The stretches of a recording that are worth aligning: eager calls, captures and replays.

Each is a table with a row a span, in order: `start_ns` and `end_ns` on the host, and `graph` (0 if not known).
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from workbench.analysis.accounting import Accounting, Role
from workbench.analysis.steps.profile import Profile
from workbench.records.recording import Recording
from workbench.records.tables import CallKind, RangeKind, Table

_READABLE_OPS, _MOST_STEP_OPS = 40, 300


def eager_calls(recording: Recording) -> pd.DataFrame:
    """Only an experiment marks these."""
    ranges = _ranges(recording, RangeKind.EAGER)
    return _spans(ranges["start_ns"], ranges["end_ns"], np.zeros(len(ranges), int))


def captures(recording: Recording, accounting: Accounting) -> pd.DataFrame:
    """From the call that begins each capture to the one that ends it, without the framework's set-up round them."""
    calls = recording.calls
    begins = calls[calls["kind"] == CallKind.BEGIN_CAPTURE]
    began_ns = dict(zip(begins["end_ns"].tolist(), begins["start_ns"].tolist(), strict=True))
    last_ns = int(calls["end_ns"].max(initial=0))
    found = accounting.captures
    return _spans(
        np.array([began_ns[capture.start_ns] for capture in found], np.int64),
        np.array([min(capture.end_ns, last_ns) for capture in found], np.int64),
        np.array([capture.graph for capture in found], int),
    )


def replays(recording: Recording, accounting: Accounting) -> pd.DataFrame:
    """The graphed calls that an experiment marked; failing those, each graph launch with its prologue."""
    launches = recording.calls[accounting.replays]
    ranges = _ranges(recording, RangeKind.REPLAY)
    if len(ranges):
        first = np.searchsorted(launches["start_ns"], ranges["start_ns"])
        return _spans(ranges["start_ns"], ranges["end_ns"], np.append(launches["graph"], 0)[first])
    start_ns = launches["start_ns"].copy()
    prologue = (accounting.op_role == Role.PROLOGUE) & (accounting.op_replay >= 0)
    np.minimum.at(start_ns, accounting.op_replay[prologue], recording.calls["start_ns"][accounting.op_call[prologue]])
    return _spans(start_ns, launches["end_ns"], launches["graph"])


def piecewise_steps(profile: Profile) -> pd.DataFrame | None:
    """The steps of a trace or a script, if they hold several graph launches: one of those is a fraction of a call."""
    if not profile.has_steps:
        return None
    kind, work = profile.main, profile.main.work
    launches = np.zeros(len(work), bool)
    launches[work.firsts] = work.graphed[work.firsts]
    if kind.median_of(launches) < 2:
        return None
    lo, hi = kind.measured.found.lo, kind.measured.found.hi
    return _spans(work.launched_ns[lo], work.launched_ns[hi - 1] + 1, np.zeros(len(lo), int))


def readable(profile: Profile) -> tuple[int, int] | None:
    """The typical step, if it is small enough or shows ranks side by side; else the busiest stretch."""
    ops = profile.recording.ops
    if profile.has_steps:
        at, _ = profile.main.positions(np.array([profile.main.typical]))
        if len(at) <= _MOST_STEP_OPS or profile.processes[1:]:
            return profile.main.typical_span_ns
    if len(ops) <= _READABLE_OPS:
        return (int(ops["start_ns"][0]), int(ops["end_ns"].max())) if len(ops) else None
    first = int(np.argmin(ops["start_ns"][_READABLE_OPS:] - ops["start_ns"][:-_READABLE_OPS]))
    return int(ops["start_ns"][first]), int(ops["end_ns"][first + _READABLE_OPS])


def _ranges(recording: Recording, kind: RangeKind) -> Table:
    return recording.ranges[np.flatnonzero(recording.ranges["kind"] == kind)]


def _spans(start_ns: NDArray[Any], end_ns: NDArray[Any], graph: NDArray[Any]) -> pd.DataFrame:
    return pd.DataFrame({"start_ns": start_ns, "end_ns": end_ns, "graph": graph})
