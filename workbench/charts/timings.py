"""Median times by method, for eager and graph, of one run or of several."""

from collections.abc import Mapping, Sequence

import altair as alt
import pandas as pd

from workbench.analysis.timings import EAGER
from workbench.analysis.words import microseconds
from workbench.charts import palette
from workbench.records.summary import Timing
from workbench.views.words import mode_name

_ROW_PX = 19
_HEADROOM = 1.35  # for the text after the longest bar


def timings_chart(timings: Mapping[str, Sequence[Timing]]) -> alt.LayerChart:
    """`timings` is by a short name for each run, which may be empty. Whiskers span the middle half of the samples."""
    rows = pd.DataFrame([_row(run, timing) for run, own in timings.items() for timing in own])
    scale = alt.Scale(domain=[0, rows["p75_us"].max() * _HEADROOM], nice=False)
    base = alt.Chart(rows).encode(
        y=alt.Y("method:N", sort=None, title="Method", scale=alt.Scale(paddingInner=0.2)),
        yOffset=alt.YOffset("series:N", sort=None, scale=alt.Scale(type="point", padding=0.5)),
    )
    colours = alt.Scale(domain=list(kinds := rows["kind"].unique()), range=[palette.CALLS[kind] for kind in kinds])
    legend = alt.Legend(orient="bottom", title=None, symbolOpacity=1, offset=8)
    bars = base.mark_bar(
        size=_ROW_PX - 4, fillOpacity=alt.ExprRef("datum.trusted ? 0.75 : 0.15"), strokeWidth=1
    ).encode(
        x=alt.X(
            "median_us:Q", scale=scale, title="Median time of one call (µs)", axis=alt.Axis(grid=True, tickCount=8)
        ),
        color=alt.Color("kind:N", scale=colours, legend=legend),
        stroke=alt.Stroke("kind:N", scale=colours, legend=legend),
        tooltip=[alt.Tooltip("text:N", title="Median"), alt.Tooltip("count:Q", title="Samples")],
    )
    whiskers = base.mark_rule(color=palette.INK).encode(x="p25_us:Q", x2="p75_us:Q")
    labels = base.mark_text(align="left", dx=6, fontSize=12).encode(
        x="p75_us:Q",
        text="text:N",
        color=alt.when("datum.trusted").then(alt.value(palette.INK)).otherwise(alt.value(palette.FAULT)),
    )
    return alt.LayerChart(
        layer=[bars, whiskers, labels],
        height=round(rows["method"].nunique() * rows["series"].nunique() * _ROW_PX * 1.25) + _ROW_PX,
        autosize=alt.AutoSizeParams(type="fit-x", contains="padding"),
    )


def _row(run: str, timing: Timing) -> dict[str, object]:
    series = f"{run} {mode_name(timing.mode)}".strip()
    return {
        "series": series,
        "kind": "eager" if timing.mode == EAGER else "graph",
        "text": f"{series}: {microseconds(timing.median_us)}{'' if timing.trusted else ', untrusted'}",
        **{field: getattr(timing, field) for field in ("method", "median_us", "p25_us", "p75_us", "count", "trusted")},
    }
