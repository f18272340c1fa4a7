"""Regions and eager steps along a model's operators, above the memory that is live at each."""

import altair as alt
import pandas as pd

from workbench.charts import palette
from workbench.records import plan_text as words
from workbench.records.plan import Plan

_KINDS = ["graphed region", "eager step"]


def regions_chart(plan: Plan, pool_bytes: int | None = None) -> alt.LayerChart:
    """An eager step may be narrower than a pixel, so each also has a marker of fixed size."""
    names, count = words.titles(plan), len(plan.trace.ops)
    steps = pd.DataFrame(
        {
            "start": step.start,
            "stop": step.stop,
            "middle": (step.start + step.stop) / 2,
            "kind": _KINDS[not step.graphed],
            "Step": name,
            "Where": words.extent(plan, step),
            "Why": words.why(plan, step, names),
            "label": name if step.graphed and step.stop - step.start > count / 14 else "",
        }
        for step, name in zip(plan.steps, names, strict=True)
    )
    unit, scale = ("MiB", 1 << 20) if plan.peak_bytes >= 1 << 20 else ("KiB", 1 << 10)
    live = [effects.live_bytes / scale for effects in (*plan.effects, plan.effects[-1])]
    x = alt.X(
        "start:Q",
        title="Operator, in order",
        scale=alt.Scale(domain=[0, count], nice=False),
        axis=alt.Axis(format="d", tickMinStep=1),
    )
    colours = alt.Scale(domain=_KINDS, range=[palette.GRAPH, palette.EAGER])
    base = alt.Chart(_inline(steps)).encode(tooltip=["Step:N", "Where:N", "Why:N"])
    colour = alt.Color("kind:N", scale=colours, legend=alt.Legend(orient="bottom", title=None, symbolOpacity=1))
    bands = base.mark_rect(opacity=0.3).encode(x=x, x2="stop:Q", color=colour)
    markers = base.transform_filter(alt.datum.kind == _KINDS[1]).mark_point(shape="circle", filled=True, size=90)
    labels = base.mark_text(color=palette.INK, fontSize=12).encode(x="middle:Q", y=alt.value(12), text="label:N")
    title = f"Live {unit}" + (f" (pool: {words.size(pool_bytes)})" if pool_bytes else "")
    memory = alt.Chart(_inline(pd.DataFrame({"start": range(count + 1), "live": live}))).mark_line(
        interpolate="step-after", color=palette.INK, strokeWidth=1.2
    )
    y = alt.Y("live:Q", title=title, scale=alt.Scale(domain=[0, max(*live, 1e-3) * 1.2], nice=False))
    return alt.LayerChart(
        layer=[bands, markers.encode(x="middle:Q", y=alt.value(4), color=colour), labels, memory.encode(x=x, y=y)],
        height=220,
        autosize=alt.AutoSizeParams(type="fit-x", contains="padding"),
    )


def _inline(table: pd.DataFrame) -> dict[str, object]:
    """Altair refuses a DataFrame of over 5,000 rows, and a large model has more operators."""
    return {"values": table.to_dict("records")}
