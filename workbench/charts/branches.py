"""A plan's operators on their streams, with the waits between streams and the critical path."""

import altair as alt

from workbench.charts import palette
from workbench.graphs.planning.branches import Schedule
from workbench.records.plan import Plan

_KINDS = ["critical path", "beside it"]
_LANE_PIXELS = 34


def branches_chart(plan: Plan, schedule: Schedule) -> alt.LayerChart:
    """Lengths are estimated from sizes, so the axis is a share of the critical path and not a time."""
    length_us = max(end for _, end in schedule.spans_us.values())
    spans = {at: (start / length_us, end / length_us) for at, (start, end) in schedule.spans_us.items()}
    critical, lanes = set(schedule.critical), [f"Stream {number + 1}" for number in range(schedule.width)]
    operators = [
        {
            "start": spans[at][0],
            "stop": spans[at][1],
            "lane": lanes[stream],
            "kind": _KINDS[at not in critical],
            "Operator": plan.trace.ops[at].name,
            "Module": plan.trace.ops[at].module,
            "Line": plan.trace.ops[at].place,
        }
        for at, stream in schedule.streams.items()
    ]
    waits = [
        {"start": spans[need][1], "stop": spans[at][0], "lane": lanes[stream], "to": lanes[schedule.streams[at]]}
        for at, needs in schedule.waits.items()
        for need, stream in ((need, schedule.streams[need]) for need in needs)
    ]
    title = "Along the critical path, estimated from tensor sizes"
    x = alt.X("start:Q", title=title, scale=alt.Scale(domain=[0, 1], nice=False), axis=alt.Axis(format="%", grid=False))
    y = alt.Y("lane:N", title=None, scale=alt.Scale(domain=lanes), axis=alt.Axis(ticks=False, domain=False))
    colours = alt.Scale(domain=_KINDS, range=[palette.GRAPH, palette.NEUTRAL])
    colour = alt.Color("kind:N", scale=colours, legend=alt.Legend(orient="bottom", title=None))
    lines = alt.Chart({"values": waits}).mark_rule(color=palette.NEUTRAL, opacity=0.4, clip=True)
    bars = alt.Chart({"values": operators}).mark_bar(height=_LANE_PIXELS // 2, clip=True)
    zoom = alt.selection_interval(bind="scales", encodings=["x"], zoom="wheel![event.ctrlKey || event.metaKey]")
    tooltip = ["Operator:N", "Module:N", "Line:N"]
    return alt.LayerChart(
        layer=[
            lines.encode(x=x, x2="stop:Q", y=y, y2="to:N"),
            bars.encode(x=x, x2="stop:Q", y=y, color=colour, tooltip=tooltip),
        ],
        height=alt.Step(_LANE_PIXELS),
        autosize=alt.AutoSizeParams(type="fit-x", contains="padding"),
    ).add_params(zoom)
