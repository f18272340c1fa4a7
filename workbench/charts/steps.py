"""A step as a stacked bar: in graphs, outside them, and idle by its cause."""

import altair as alt
import pandas as pd

from workbench.analysis.steps.gaps import Cause
from workbench.charts import palette
from workbench.views.steps import BETWEEN, ESTIMATE, IDLE, IN_GRAPHS, OUTSIDE, StepShares

_COLOURS = {
    IN_GRAPHS: palette.GRAPH,
    OUTSIDE: palette.EAGER,
    ESTIMATE: f"{palette.GRAPH}77",
    BETWEEN: "#0891b2",
    "Idle": f"{palette.NEUTRAL}88",
    IDLE[Cause.LAUNCHING]: f"{palette.NEUTRAL}88",
    IDLE[Cause.READ_BACK]: palette.CAUTION,
    IDLE[Cause.COPY]: "#b45309",
    IDLE[Cause.OTHER_STREAM]: "#c084fc",
    IDLE[Cause.OTHER_CODE]: "#e879a6",
    IDLE[Cause.DISPATCH]: "#64748b",
    IDLE[Cause.UNRECORDED]: f"{palette.GRAPH}33",
}


def steps_chart(shares: StepShares) -> alt.Chart:
    longest_us = max(sum(parts.values()) for parts in shares.bars.values())
    unit, per_unit = ("ms", 1000) if longest_us >= 2000 else ("µs", 1)
    data = pd.DataFrame(
        (
            {"bar": bar, "part": part, "time": us / per_unit, "order": list(_COLOURS).index(part)}
            for bar, parts in shares.bars.items()
            for part, us in parts.items()
            if us >= 0.002 * longest_us or part == ESTIMATE
        ),
        columns=["bar", "part", "time", "order"],
    )
    used = [part for part in _COLOURS if part in set(data["part"])]
    colours = alt.Scale(domain=used, range=[_COLOURS[part] for part in used])
    title = f"{'The recording' if shares.whole else 'One step'} on the GPU ({unit})"
    chart: alt.Chart = (
        alt.Chart(data, height=alt.Step(30))
        .mark_bar()
        .encode(
            x=alt.X("time:Q", title=title, axis=alt.Axis(tickCount=8)),
            y=alt.Y("bar:N", sort=None, title=None),
            color=alt.Color("part:N", scale=colours, legend=alt.Legend(orient="bottom", title=None, columns=4)),
            order="order:Q",
            tooltip=[alt.Tooltip("part:N", title="Part"), alt.Tooltip("time:Q", title=f"Time ({unit})", format=",.2f")],
        )
    )
    return chart
