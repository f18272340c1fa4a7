"""One HTML page with its charts drawn in as SVG. It has no script, so it reads the same in any viewer, offline."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import altair as alt
import jinja2
import tomli_w
from markupsafe import Markup, escape

from workbench.analysis.catalogue import CATALOGUE
from workbench.analysis.timeline import Timeline, View
from workbench.analysis.words import microseconds
from workbench.charts import palette
from workbench.charts.timeline import timeline_chart
from workbench.charts.timings import mode_name, timings_chart
from workbench.formats.exports.kinds import EXPORT_FORMATS
from workbench.formats.exports.subject import Subject
from workbench.records.errors import WorkbenchError
from workbench.records.text import printable, printable_line

_WIDTH_PX = 1040
_MOST_TOTALS = 40
_LOG_CHARACTERS = 20_000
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


def write_report(subjects: Iterable[Subject]) -> bytes:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    pages = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    pages.filters |= {"microseconds": microseconds, "mode_name": mode_name, "quoting": _quoting}
    numbers = itertools.count()
    sections = [_section(subject, numbers) for subject in subjects]
    holds = EXPORT_FORMATS["html"].holds.replace("your ", "the ")
    page = pages.get_template("report.html").render(
        sections=sections, catalogue=CATALOGUE, palette=palette, holds=holds
    )
    return printable(page).encode()


def _quoting(message: str) -> Markup:
    """What a message puts between backticks is set as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(message))))


def _section(subject: Subject, numbers: Iterator[int]) -> dict[str, Any]:
    run, timeline = subject.run, Timeline(subject.recording)
    views = {} if timeline.empty else _views(timeline)
    timings = timings_chart({"": run.summary.timings}).properties(width=_WIDTH_PX) if run.summary.timings else None
    return {
        "subject": subject,
        "timelines": {
            caption: _svg(timeline_chart(subject.recording, view, _WIDTH_PX), next(numbers))
            for caption, view in views.items()
        },
        "totals": _totals(timeline, next(iter(views.values()))) if views else [],
        "timings": timings and _svg(timings, next(numbers)),
        "config": run.config and tomli_w.dumps(run.config.model_dump(mode="json")),
        "log": subject.log[-_LOG_CHARACTERS:],
    }


def _views(timeline: Timeline) -> dict[str, View]:
    if timeline.can_align:
        return {"Each call from its own start, on one scale.": timeline.aligned()}
    return {"One step of the recording, or its busiest stretch.": timeline.whole()}


def _totals(timeline: Timeline, view: View) -> list[dict[Any, Any]]:
    """A picture has no tooltips, so its operations are listed. Each panel gets a share of the rows."""
    totals = timeline.scene(view).totals.groupby("panel").head(_MOST_TOTALS // len(view.panels))
    return totals.assign(panel=[view.panels[panel].title for panel in totals["panel"]]).to_dict("records")


def _svg(chart: alt.LayerChart, number: int) -> Markup:
    try:
        import vl_convert
    except ImportError:
        raise WorkbenchError("An HTML report needs vl-convert. Install it: `pip install vl-convert-python`.") from None
    spec: dict[str, Any] = chart.to_dict(validate=False) | {"config": _THEME, "background": "transparent"}
    spec["datasets"] = {name: list(map(_drawable, rows)) for name, rows in spec["datasets"].items()}
    drawing = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    # Vega escapes all text. But it numbers each drawing's clip paths from 1, and one page has one set of ids.
    return Markup(re.sub(r'(?<=id=")(?=clip\d)|(?<=url\(#)(?=clip\d)', f"chart{number}-", drawing))


def _drawable(row: dict[str, Any]) -> dict[str, Any]:
    """vl-convert measures each text as XML, and aborts the process on a character that XML cannot hold. It also fails
    where Vega cuts a label within a surrogate pair, and takes minutes over a very long one."""
    texts = {key: printable_line(value[:_LONGEST_LABEL]) for key, value in row.items() if isinstance(value, str)}
    return row | {key: _BEYOND_UTF16_UNIT.sub("?", text) for key, text in texts.items()}
