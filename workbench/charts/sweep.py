"""Eager's time, and the graph's if there is one, across a swept parameter."""

import altair as alt
import pandas as pd

from workbench.analysis.sweeps import Curve
from workbench.charts import palette
from workbench.views.words import as_typed


def sweep_chart(curve: Curve, parameter: str, method: str) -> alt.LayerChart:
    """Axes are linear, since the crossover is interpolated on the straight lines that are drawn."""
    numeric = not any(isinstance(point.value, str | bool) for point in curve.points)
    data = pd.DataFrame(
        {"value": point.value if numeric else as_typed(point.value), "kind": kind}
        | {field: getattr(timing, field) for field in ("median_us", "p25_us", "p75_us", "trusted")}
        for point in curve.points
        for kind, timing in (("eager", point.eager), ("graph", point.graph))
        if timing
    )
    colours = alt.Scale(domain=list(kinds := data["kind"].unique()), range=[palette.CALLS[kind] for kind in kinds])
    axis = alt.Axis(labelAngle=0, tickCount=8)
    if numeric:  # left to itself, Vega-Lite writes a lone value with six decimals, and halves of whole numbers
        whole = all(isinstance(point.value, int) for point in curve.points)
        axis = alt.Axis(tickCount=8, format=",d", tickMinStep=1) if whole else alt.Axis(tickCount=8, format=",~g")
    x = alt.X("value:Q" if numeric else "value:N", title=parameter, sort=None, axis=axis)
    base = alt.Chart(data).encode(
        x=x, color=alt.Color("kind:N", scale=colours, legend=alt.Legend(orient="bottom", title=None))
    )
    y = alt.Y("median_us:Q", title=f"One call by {method} (µs)")
    tooltip = [alt.Tooltip("value", title=parameter), alt.Tooltip("median_us:Q", title="Median (µs)", format=".2f")]
    trusted, untrusted = base.transform_filter("datum.trusted"), base.transform_filter("!datum.trusted")
    layers = [
        trusted.mark_line(opacity=float(numeric)).encode(y=y),
        trusted.mark_rule().encode(y="p25_us:Q", y2="p75_us:Q"),
        trusted.mark_point(filled=True, size=70, opacity=1).encode(y=y, tooltip=tooltip),
        untrusted.mark_point(size=70).encode(y=y, tooltip=tooltip),
        untrusted.mark_text(text="untrusted", align="left", dx=9).encode(y=y, color=alt.value(palette.FAULT)),
    ]
    if curve.crossovers:
        rows = [{"value": each.at, "text": f"crossover ≈ {each.at:.3g}"} for each in curve.crossovers]
        marks = alt.Chart(pd.DataFrame(rows)).encode(x=x)
        layers.append(marks.mark_rule(color=palette.INK, strokeDash=[4, 4]))
        layers.append(marks.mark_text(align="left", dx=6, y=10, color=palette.INK).encode(text="text:N"))
    return alt.LayerChart(layer=layers, height=380)
