"""One call as a stacked bar, for eager and for the graph."""

import altair as alt
import pandas as pd

from workbench.analysis.breakdown import SHARES, Breakdown
from workbench.charts import palette
from workbench.views.words import mode_name

_COLOURS = {
    "input copies": "#b45309",
    "prologue": palette.CAUTION,
    "launch": palette.NEUTRAL,
    "kernels": "#0891b2",
    "gaps": "#8b93a155",
}


def breakdown_chart(breakdown: Breakdown) -> alt.Chart:
    data = pd.DataFrame(
        {
            "mode": mode_name(mode.mode) + " (untrusted)" * (not mode.trusted),
            "share": name,
            "time_us": us,
            "order": at,
            "how": SHARES[name],
        }
        for mode in breakdown.modes
        for at, (name, us) in enumerate(mode.shares_us.items())
    )
    colours = alt.Scale(domain=list(_COLOURS), range=list(_COLOURS.values()))
    chart: alt.Chart = (
        alt.Chart(data, height=alt.Step(34))
        .mark_bar()
        .encode(
            x=alt.X("time_us:Q", title="One call by the wall clock (µs)", axis=alt.Axis(tickCount=8)),
            y=alt.Y("mode:N", sort=None, title="Mode"),
            color=alt.Color("share:N", scale=colours, legend=alt.Legend(orient="bottom", title=None)),
            order="order:Q",
            tooltip=[
                alt.Tooltip("share:N", title="Share"),
                alt.Tooltip("time_us:Q", title="Time (µs)", format=".2f"),
                alt.Tooltip("how:N", title="Meaning"),
            ],
        )
    )
    return chart
