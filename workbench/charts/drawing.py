"""The chart for each kind of data that a view's `Chart` may hold."""

from collections.abc import Callable
from typing import Any

import altair as alt

from workbench.analysis.breakdown import Breakdown
from workbench.charts.branches import branches_chart
from workbench.charts.breakdown import breakdown_chart
from workbench.charts.calibration import calibration_chart
from workbench.charts.regions import regions_chart
from workbench.charts.steps import steps_chart
from workbench.charts.sweep import sweep_chart
from workbench.charts.timings import timings_chart
from workbench.views.blocks import Chart
from workbench.views.calibration import Errors
from workbench.views.plan import BranchMap, PlanMap
from workbench.views.steps import StepShares
from workbench.views.sweep import SweepCurve
from workbench.views.times import Medians

Drawing = alt.Chart | alt.LayerChart

_CHARTS: dict[type, Callable[[Any], Drawing]] = {
    BranchMap: lambda data: branches_chart(data.plan, data.schedule),
    Breakdown: breakdown_chart,
    Errors: lambda data: calibration_chart(data.rows, data.range_us),
    Medians: lambda data: timings_chart(data.timings),
    PlanMap: lambda data: regions_chart(data.plan, data.pool_bytes),
    StepShares: steps_chart,
    SweepCurve: lambda data: sweep_chart(data.curve, data.parameter, data.method),
}


def drawing(chart: Chart) -> Drawing:
    return _CHARTS[type(chart.data)](chart.data)
