"""A view as HTML for a notebook, whose charts are live."""

import dataclasses

from workbench.charts.drawing import drawing
from workbench.charts.timeline import timeline_chart
from workbench.formats.rendering.html import HtmlRenderer
from workbench.formats.rendering.markup import Html, stylesheet
from workbench.views.blocks import Chart, Document, TimelineOf

_WIDTH_PX = 760


def as_html(document: Document) -> str:
    """Without the source and the log, which would be saved with the notebook."""
    brief = dataclasses.replace(document, sections=[each for each in document.sections if each.key != "details"])
    body = HtmlRenderer(_live).document(brief)
    return f'<style>{stylesheet()}</style><div class="tex2jax_ignore mathjax_ignore wb-notebook">{body}</div>'


def _live(block: Chart | TimelineOf) -> Html:
    chart = drawing(block).properties(width=_WIDTH_PX) if isinstance(block, Chart) else timeline_chart(block.recording)
    bundle = chart._repr_mimebundle_()
    drawn: str = bundle.get("text/html", "") if isinstance(bundle, dict) else ""
    # Names from the recording are inside the chart's JSON, where a closing tag would end its script.
    start, end = drawn.find("<script"), drawn.rfind("</script>")
    return Html(drawn[:start] + drawn[start:end].replace("</", "<\\/").replace("<!--", "<\\u0021--") + drawn[end:])
