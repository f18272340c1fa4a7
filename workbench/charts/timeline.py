"""The timeline: host calls over GPU streams, a panel for each call, all on one zoomable scale."""

import functools
from dataclasses import dataclass
from typing import Any

import altair as alt
import numpy as np
import pandas as pd

from workbench.analysis.timeline import Paint, Pick, Scene, Timeline, View, Window
from workbench.analysis.words import count
from workbench.charts import palette
from workbench.records.recording import Recording

ZOOM = "zoom"  # the selection that holds the visible range, as {"start_us": [low, high]}
PICKED = "picked"  # and the one that holds the mark last clicked, as [{"id": …}]

_TITLE_PX, _ROW_PX, _BAR_PX, _GAP_PX, _GUTTER_PX = 26, 26, 18, 8, 104
_LEGEND_ENTRY_PX, _WIDEST_ENTRY_PX = 140, 160  # Vega does not wrap a legend by itself
_MOST_LINKS = 60
_MOST_FOR_SVG = 300  # Streamlit turns to a canvas at 2,000 marks, and each bar is in several layers
_CLICK = "[pointerdown, pointermove[abs(event.movementX) > 1]] > click"  # a drag also ends in a click
_WITH_UNIT = (  # a recording is zoomed from hours to nanoseconds
    "span(domain('x')) > 5e6 ? format(datum.value / 1e6, ',~f') + ' s'"
    " : span(domain('x')) > 5e3 ? format(datum.value / 1e3, ',~f') + ' ms' : datum.label + ' µs'"
)
_UNLIT = 0.35
# An outline keeps a bar of less than a pixel in sight. Those of many unlit bars would add up to a lit one.
_OUTLINE_PX = "datum.picked ? 3 : datum.lit ? 1 : 0.4"
_Layer = Any  # Altair types the result of `encode` no better
_CROSS = "M-1-.6-.6-1 0-.4.6-1 1-.6.4 0 1 .6.6 1 0 .4-.6 1-1 .6-.4 0Z"
_SHAPES = {Paint.PROLOGUE: "triangle-down", Paint.DROPPED: _CROSS, Paint.MISSING: "diamond"}
_TOOLTIP = {"name": "Name", "paint": "Role", "length": "Duration", "detail": "Detail", "source": "Source"}


@dataclass(frozen=True)
class _Frame:
    """All that the chart depends on, apart from its data and height."""

    aligned: bool
    window_us: Window
    paints: tuple[Paint, ...]
    ink: str
    served: bool = True  # Python hears of each click and says what is lit; otherwise the chart must do that itself


def timeline_chart(recording: Recording, view: View | None = None, width: int = 900) -> alt.LayerChart:
    """A recording as a chart that holds its own data, for a notebook or a report."""
    timeline = Timeline(recording)
    return scene_chart(timeline, view or timeline.opening(), width)


def scene_chart(timeline: Timeline, view: View, width: int) -> alt.LayerChart:
    scene = timeline.scene(view)
    tables = _tables(view, scene)
    datasets = {name: table.to_dict("records") for name, table in tables.items()}
    chart: alt.LayerChart = _chart(_Frame(view.aligned, view.window_us, scene.paints, palette.INK, served=False))
    chart = chart.properties(width=width, height=_height(tables), datasets=datasets)
    return chart


def scene_spec(view: View, scene: Scene, pick: Pick | None = None, *, dark: bool = False) -> dict[str, Any]:
    """The same chart as Vega-Lite, with DataFrames for datasets.

    Altair takes longer to build it than we take to thin a million marks, so a zoom changes only the datasets.
    """
    tables = _tables(view, scene, pick)
    ink = palette.CANVAS_INKS[dark] if scene.visible + scene.outside > _MOST_FOR_SVG else palette.INK
    return _spec(_Frame(view.aligned, view.window_us, scene.paints, ink)) | {
        "height": _height(tables),
        "datasets": tables,
    }


@functools.lru_cache(maxsize=64)
def _spec(frame: _Frame) -> dict[str, Any]:
    return _chart(frame).to_dict(validate=False)


def _chart(frame: _Frame) -> alt.LayerChart:
    axes, painted = _axes(frame), _painted(frame.paints)
    bars = _lit(_bars(axes, painted), frame.served)
    return alt.LayerChart(
        layer=[*_headings(frame.ink), _links(), bars, _flags(axes, painted), _labels(axes, frame.ink)],
        padding={"left": 0, "right": 8, "top": 4, "bottom": 4},
        autosize=alt.AutoSizeParams(type="fit-x", contains="padding"),
    )


def _tables(view: View, scene: Scene, pick: Pick | None = None) -> dict[str, pd.DataFrame]:
    panels, lanes = _lay_out(view, scene)
    marks = _placed(scene.marks, lanes).assign(picked=scene.marks["id"] == str(pick))
    links = _pairs(marks[marks["lit"]], view.window_us[1] - view.window_us[0])
    return {"panels": panels, "lanes": lanes, "marks": marks.astype({"link": str}), "links": links}


def _height(tables: dict[str, pd.DataFrame]) -> int:
    return int(tables["panels"]["bottom"].to_numpy().max(initial=_ROW_PX))


def _lay_out(view: View, scene: Scene) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Pixels from the top, for panels and lanes."""
    lanes, unseen = scene.lanes, [f" · {count(bars, 'bar')} out of view" * bool(bars) for bars in scene.beyond]
    heights = lanes["depth"].to_numpy(int) * _ROW_PX
    panel = lanes["panel"].to_numpy(int)
    tops = np.cumsum(heights) - heights + panel * (_TITLE_PX + _GAP_PX) + _TITLE_PX
    sizes = np.bincount(panel, heights, len(view.panels)) + _TITLE_PX + _GAP_PX
    panels = pd.DataFrame(
        {
            "title": [panel.title for panel in view.panels],
            "note": [(panel.note + unseen[index]).removeprefix(" · ") for index, panel in enumerate(view.panels)],
            "top": np.cumsum(sizes) - sizes,
            "bottom": np.cumsum(sizes),
        }
    )
    return panels, lanes.assign(top=tops)


def _placed(marks: pd.DataFrame, lanes: pd.DataFrame) -> pd.DataFrame:
    top = lanes["top"].to_numpy()[marks["lane"]] + marks["depth"] * _ROW_PX + _ROW_PX - _BAR_PX
    # A label may run past a short bar, as far as the next in its row, but not over a merged one: it would misname it.
    rows = marks.groupby(["lane", "depth"])
    following_us = rows["start_us"].shift(-1).mask(rows["end_us"].cummax() > marks["end_us"], marks["end_us"])
    return marks.assign(
        top=top,
        bottom=top + _BAR_PX,
        until_us=following_us.fillna(1e12),
        length=[f"{us:,.2f} µs" for us in marks["end_us"] - marks["start_us"]],
    )


def _pairs(marks: pd.DataFrame, longest_us: float) -> pd.DataFrame:
    """A line from each launch to the first work that it caused, while they are few enough to follow."""
    tied = marks[(marks["link"] != 0) & (marks["paint"] != Paint.MISSING.value)].sort_values("start_us")
    keys = ["panel", "link"]
    calls, ops = (tied[tied["on_host"] == on_host].drop_duplicates(keys) for on_host in (True, False))
    pairs = calls.merge(ops, on=keys, suffixes=("_call", "_op"))
    pairs = pairs[pairs["start_us_op"] - pairs["end_us_call"] < longest_us]  # a longer one would read as a bar
    lines = {
        "start_us": np.minimum(pairs["end_us_call"], pairs["start_us_op"]),
        "end_us": pairs["start_us_op"],
        "bottom": pairs["bottom_call"],
        "top": pairs["top_op"],
    }
    few = len(pairs) <= _MOST_LINKS and (marks["count"] == 1).all()
    return pd.DataFrame(lines).head(len(pairs) if few else 0)


def _y(field: str) -> alt.Y:
    return alt.Y(f"{field}:Q", scale=None)


def _headings(ink: str) -> list[alt.Chart]:
    heads = alt.Chart(alt.NamedData("panels")).encode(y=_y("top"))
    text: dict[str, Any] = {"color": ink, "clip": False, "baseline": "middle", "aria": False}
    lanes = alt.Chart(alt.NamedData("lanes")).encode(y=_y("top"))
    room = alt.ExprRef(f"max(1, width + {_GUTTER_PX - 24} - length(datum.title) * 6.4)")  # what the title leaves
    in_lane: dict[str, Any] = text | {"dy": _ROW_PX - _BAR_PX / 2}
    return [
        heads.mark_rect(color=palette.NEUTRAL, opacity=0.13, clip=False, x=-_GUTTER_PX, x2="width", aria=False)
        .transform_calculate(under=f"datum.top + {_TITLE_PX - 4}")
        .encode(y2="under:Q"),
        heads.mark_text(align="left", x=6 - _GUTTER_PX, dy=12, fontWeight=600, fontSize=13, **text).encode(
            text="title:N"
        ),
        heads.mark_text(align="right", x="width", dx=-6, dy=12, fontSize=12, opacity=0.8, limit=room, **text).encode(
            text="note:N"
        ),
        lanes.mark_text(align="right", x=-8, limit=_GUTTER_PX - 8, opacity=0.75, **in_lane).encode(text="name:N"),
        lanes.mark_text(align="left", x=4, fontStyle="italic", opacity=0.6, **in_lane).encode(text="note:N"),
    ]


def _links() -> _Layer:
    rules = alt.Chart(alt.NamedData("links")).mark_rule(color=palette.NEUTRAL, clip=True, aria=False)
    return rules.encode(x="start_us:Q", x2="end_us:Q", y=_y("bottom"), y2="top:Q")


def _axes(frame: _Frame) -> alt.Chart:
    title = "Time from each call's first launch (µs)" if frame.aligned else "Time from the start of the recording"
    labels = "datum.label" if frame.aligned else _WITH_UNIT
    # On top, since in a short window the selection's details cover the foot of the chart.
    ruler = alt.Axis(
        orient="top", title=title, labelExpr=labels, grid=True, tickCount=10, labelFlush=False, titlePadding=6
    )
    return alt.Chart(alt.NamedData("marks")).encode(
        x=alt.X("start_us:Q", scale=alt.Scale(domain=list(frame.window_us), nice=False, zero=False), axis=ruler),
        y=_y("top"),
        tooltip=[alt.Tooltip(f"{field}:N", title=name) for field, name in _TOOLTIP.items()],
    )


def _painted(paints: tuple[Paint, ...]) -> dict[str, Any]:
    """Channels by paint. They share one legend, which lists only what is drawn."""
    names = [paint.value for paint in paints]
    colours = alt.Scale(domain=names, range=[palette.PAINTS[paint] for paint in paints])
    shapes = alt.Scale(domain=names, range=[_SHAPES.get(paint, "square") for paint in paints])
    columns = alt.ExprRef(f"width > {_LEGEND_ENTRY_PX * len(paints)} ? 0 : max(1, floor(width / {_WIDEST_ENTRY_PX}))")
    legend = alt.Legend(
        orient="bottom", title=None, labelLimit=0, symbolOpacity=1, symbolSize=110, offset=8, columns=columns
    )
    return {
        "color": alt.Color("paint:N", scale=colours, legend=legend),
        "stroke": alt.Stroke("paint:N", scale=colours, legend=legend),
        "shape": alt.Shape("paint:N", scale=shapes, legend=legend),
    }


def _bars(axes: alt.Chart, painted: dict[str, Any]) -> _Layer:
    # The wheel alone still scrolls the page. A pinch on a trackpad arrives as the wheel with Ctrl.
    zoom = alt.selection_interval(
        name=ZOOM, bind="scales", encodings=["x"], zoom="wheel![event.ctrlKey || event.metaKey]", clear=False
    )
    missing = f"datum.paint == '{Paint.MISSING}'"
    bars = axes.mark_rect(
        clip=True,
        aria=False,
        cursor="pointer",
        strokeWidth=alt.ExprRef(_OUTLINE_PX),
        fillOpacity=alt.ExprRef(f"{missing} ? 0.04 : datum.on_host ? 0.2 : 0.55"),
        strokeDash=alt.ExprRef(f"{missing} ? [4, 3] : [1, 0]"),
    ).encode(
        x2="end_us:Q",
        y2="bottom:Q",
        color=painted["color"],
        stroke=painted["stroke"],
    )
    return bars.add_params(zoom)


def _lit(bars: _Layer, served: bool) -> _Layer:
    if not served:
        tied = alt.selection_point(name=PICKED, fields=["link"], toggle=False, on=_CLICK)
        return bars.add_params(tied).encode(opacity=alt.when(tied).then(alt.value(1)).otherwise(alt.value(_UNLIT)))
    # It starts with a value, so that a click on the background is a change even where Python made the selection.
    picked = alt.selection_point(name=PICKED, fields=["id"], value=[{"id": "-"}], toggle=False, on=_CLICK, clear=False)
    return bars.add_params(picked).encode(opacity=alt.when("datum.lit").then(alt.value(1)).otherwise(alt.value(_UNLIT)))


def _flags(axes: alt.Chart, painted: dict[str, Any]) -> _Layer:
    """What a finding is about keeps its size at any zoom, and has its own shape for those who cannot see its colour."""
    flagged = " || ".join(f"datum.paint == '{paint}'" for paint in _SHAPES)
    points = axes.mark_point(filled=True, size=100, opacity=1, strokeWidth=0.5, yOffset=-2, clip=True, aria=False)
    return points.encode(**painted).transform_filter(f"!datum.on_host && ({flagged})")


def _labels(axes: alt.Chart, ink: str) -> _Layer:
    """Inside the bar, or after it if there is more room there. These are expressions so that they follow the zoom."""
    start, end, until = (f"clamp(scale('x', datum.{edge}_us), 0, width)" for edge in ("start", "end", "until"))
    inside = f"({end} - {start} > min(length(datum.label) * 5.6 + 10, {until} - {end}))"
    room = f"(({inside} ? {end} - {start} : {until} - {end}) - 8)"
    return axes.transform_filter("datum.label").mark_text(
        opacity=alt.ExprRef("datum.lit ? 1 : 0.6"),
        align="left",
        baseline="middle",
        color=ink,
        clip=True,
        aria=False,
        dx=alt.ExprRef(f"({inside} ? {start} : {end}) - scale('x', datum.start_us) + 6"),
        dy=_BAR_PX / 2 + 1,
        limit=alt.ExprRef(room),
        text=alt.ExprRef(f"{room} > 30 && {end} > 0 ? datum.label : ''"),
    )
