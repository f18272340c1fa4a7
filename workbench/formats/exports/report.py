"""One HTML page with its charts drawn in as SVG. It has no script, so it reads the same in any viewer, offline."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from workbench.analysis.comparison import Comparison
from workbench.analysis.timeline import Timeline, View
from workbench.charts import palette
from workbench.charts.drawing import Drawing, drawing
from workbench.charts.timeline import scene_chart
from workbench.formats.exports.kinds import EXPORT_FORMATS
from workbench.formats.rendering.html import HtmlRenderer
from workbench.formats.rendering.markup import Html, faint, stylesheet, tag
from workbench.records.errors import WorkbenchError
from workbench.records.text import printable_line
from workbench.views import words
from workbench.views.blocks import Cell, Chart, Document, Fold, Table, TimelineOf, count_cell, time_cell
from workbench.views.comparison import SideBySide, comparison_view, title_of
from workbench.views.listing import run_table
from workbench.views.run import run_view
from workbench.views.subject import Subject
from workbench.views.sweep import sweep

_WIDTH_PX = 1040
_MOST_TOTALS = 40
_LONGEST_LABEL = 160
_BEYOND_UTF16_UNIT = re.compile("[\U00010000-\U0010ffff]")
_FONT = "Helvetica, Arial, Liberation Sans, sans-serif"  # the widths that the renderer lays text out by
_THEME = {
    "font": _FONT,
    "view": {"stroke": None},
    "axis": {"labelColor": palette.INK, "titleColor": palette.INK, "titleFontWeight": "normal", "gridOpacity": 0.25}
    | dict.fromkeys(("gridColor", "domainColor", "tickColor"), palette.NEUTRAL),
    "legend": {"labelColor": palette.INK},
}


_HEAD = """<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">"""
_STYLE = f"""
:root {{ color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }}
body {{ max-width: {_WIDTH_PX}px; margin: 2rem auto; padding: 0 1rem; }}
article + article {{ border-top: 2px solid {palette.NEUTRAL}44; margin-top: 3rem; padding-top: 2rem; }}
figure {{ margin: 0; }} svg {{ max-width: 100%; height: auto; }} footer {{ margin-top: 2.5rem; }}
"""


def write_report(subjects: Sequence[Subject], comparison: Comparison | None = None) -> bytes:
    """Several runs are first shown together, and then each by itself."""
    documents, first = list(map(run_view, subjects)), subjects[0].run
    title = f"{first.name}: {words.outcome(first).text}"
    if len(subjects) > 1:
        documents.insert(0, _overview(subjects, comparison))
        title = documents[0].title
    numbers = itertools.count()
    renderer = HtmlRenderer(lambda block: _draw(block, numbers))
    holds = EXPORT_FORMATS["html"].holds.replace("your ", "the ")
    footer = tag("footer", faint(f"Made by the CUDA Graph Workbench. This file holds {holds}."))
    head = tag("head", Html(_HEAD), tag("title", title), tag("style", Html(stylesheet() + _STYLE)))
    page = tag("html", head, tag("body", *map(renderer.document, documents), footer), lang="en")
    return f"<!doctype html>\n{page}\n".encode()


def _overview(subjects: Sequence[Subject], comparison: Comparison | None) -> Document:
    runs = [subject.run for subject in subjects]
    if runs[0].sweep and all(run.sweep == runs[0].sweep for run in runs):
        points = sorted(subjects, key=lambda subject: subject.run.created_at)
        section = sweep([point.run for point in points], [point.recording for point in points])
        if not comparison:
            return Document(title_of(runs), "", [], [section])
        compared = comparison_view(SideBySide(runs, comparison))
        return dataclasses.replace(compared, sections=[section, *compared.sections])
    return (
        comparison_view(SideBySide(runs, comparison)) if comparison else Document(title_of(runs), "", [run_table(runs)])
    )


def _draw(block: Chart | TimelineOf, numbers: Iterator[int]) -> Html:
    if isinstance(block, Chart):
        return tag("figure", _svg(drawing(block).properties(width=_WIDTH_PX // (1 + block.half) - 100), next(numbers)))
    timeline = Timeline(block.recording)
    view = timeline.aligned() if timeline.can_align else timeline.whole()
    caption = "Each call from its own start, on one scale." if view.aligned else "One step, or the busiest stretch."
    picture = _svg(scene_chart(timeline, view, _WIDTH_PX), next(numbers))
    note = faint(f"{caption} Tracing slows host calls, so the gaps are wider than without it.")
    return tag("figure", picture, note, HtmlRenderer().block(_totals(timeline, view)))


def _totals(timeline: Timeline, view: View) -> Fold:
    """A picture has no tooltips, so its operations are listed. Each panel gets a share of the rows."""
    totals = timeline.scene(view).totals.groupby("panel").head(_MOST_TOTALS // len(view.panels))
    rows = [
        [
            *map(Cell, (view.panels[row["panel"]].title, row["name"], row["paint"])),
            count_cell(row["count"]),
            time_cell(row["total_us"]),
        ]
        for row in totals.to_dict("records")
    ]
    return Fold("The longest GPU operations in view", [Table(("Call", "Operation", "Role", "Count", "Total"), rows)])


def _svg(chart: Drawing, number: int) -> Html:
    try:
        import vl_convert
    except ImportError:
        raise WorkbenchError("An HTML report needs vl-convert. Install it: `pip install vl-convert-python`.") from None
    spec: dict[str, Any] = chart.to_dict(validate=False) | {"config": _THEME, "background": "transparent"}
    svg = vl_convert.vegalite_to_svg(_drawable(spec), allowed_base_urls=[])
    # Vega escapes all text. But it numbers each drawing's clip paths from 1, and one page has one set of ids.
    return Html(re.sub(r'(?<=id=")(?=clip\d)|(?<=url\(#)(?=clip\d)', f"chart{number}-", svg))


def _drawable(part: Any, key: str = "") -> Any:
    """vl-convert measures each text as XML, and aborts the process on a character that XML cannot hold. It also fails
    where Vega cuts a label within a surrogate pair, and takes minutes over a very long one."""
    if isinstance(part, dict):
        return {name: _drawable(value, key if key == "datasets" else name) for name, value in part.items()}
    if isinstance(part, list):
        return [_drawable(value, key) for value in part]
    if isinstance(part, str) and key in ("datasets", "title"):
        return _BEYOND_UTF16_UNIT.sub("?", printable_line(part[:_LONGEST_LABEL]))
    return part
