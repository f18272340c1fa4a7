"""Steps, and comparisons by step, as DataFrames."""

import numpy as np
import pandas as pd

from workbench.analysis.comparison import Comparison
from workbench.analysis.steps.gaps import Cause
from workbench.analysis.steps.measuring import Measured
from workbench.analysis.steps.profile import Profile

_COLUMNS = [
    "process",
    "step",
    "kind",
    "start_us",
    "duration_us",
    "operations",
    "busy_us",
    "outside_graphs_us",
    "idle_us",
]
_TIMES = ("run", "count", "median_us", "busy_us", "outside_graphs_us", "idle_us")
_RATIO = {"ratio": "value", "ratio_low": "low", "ratio_high": "high", "outcome": "outcome"}
_CAUSES = {cause: f"idle_{cause.name.lower()}_us" for cause in Cause}


def step_frame(profile: Profile) -> pd.DataFrame:
    """Times count from the first GPU operation, as those of `operations` do."""
    frames = [
        _frame(each, int(profile.recording.ops["start_ns"][0])) for each in profile.processes if not each.found.whole
    ]
    return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame(columns=[*_COLUMNS, *_CAUSES.values()])


def _frame(measured: Measured, origin_ns: int) -> pd.DataFrame:
    found, kinds = measured.found, np.empty(len(measured.busy_us), object)
    for kind in measured.kinds:
        kinds[kind.steps] = kind.title
    values = (
        *(measured.work.process, np.arange(1, len(kinds) + 1), kinds, (measured.start_ns - origin_ns) / 1000),
        *(measured.time_us, found.hi - found.lo, measured.busy_us, measured.outside_us, measured.idle_us),
    )
    idle = {name: measured.idle_by(measured.gaps.cause == cause) for cause, name in _CAUSES.items()}
    return pd.DataFrame(dict(zip(_COLUMNS, values, strict=True)) | idle)


def compared_frames(comparison: Comparison) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The runs' step times, and the kernels' and operators'. Those have a column of time in a step for each run."""
    times = [
        {"kind": kind.title, **{name: getattr(each, name) for name in _TIMES}}
        | {name: getattr(each.against_baseline, field, None) for name, field in _RATIO.items()}
        for kind in comparison.steps
        for each in kind.times
    ]
    changes = [
        (kind.title, by, each.name, each.in_graph, each.change_us, *each.time_us)
        for kind in comparison.steps
        for by, found in (("kernel", kind.kernels), ("operator", kind.operators), ("line", kind.lines))
        for each in found
    ]
    head = ["kind", "by", "name", "in_graph", "change_us", *comparison.runs]
    return pd.DataFrame(times, columns=["kind", *_TIMES, *_RATIO]), pd.DataFrame(changes, columns=head)
