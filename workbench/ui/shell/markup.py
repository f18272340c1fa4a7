"""HTML in which text stays text.

Streamlit reads most strings as Markdown, which would turn a name, a label or a message into links and images. So
whatever comes from a run or a file is shown through this module, `st.code` or `st.dataframe`, and never otherwise.
"""

import html
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

import streamlit as st

from workbench.charts import palette

Tone = Literal["good", "bad", "caution", "info", "plain"]

COLOURS: dict[Tone, str] = {
    "good": palette.GRAPH,
    "bad": palette.FAULT,
    "caution": palette.CAUTION,
    "info": palette.EAGER,
    "plain": palette.NEUTRAL,
}


class Html(str):
    """Markup made by `tag`. Any other string is escaped."""


def tag(name: str, *children: object, style: str = "") -> Html:
    """`style` names classes of `style.css`."""
    inner = "".join(child if isinstance(child, Html) else html.escape(str(child)) for child in children)
    classes = " ".join(f"wb-{word}" for word in style.split())
    return Html(f'<{name} class="{classes}">{inner}</{name}>' if style else f"<{name}>{inner}</{name}>")


def quoting(message: object) -> Html:
    """A message, with what it puts between backticks set as code."""
    pieces = re.split(r"`([^`\n]+)`", str(message))
    return tag("span", *(tag("code", piece) if index % 2 else piece for index, piece in enumerate(pieces)))


def pill(text: str, tone: Tone) -> Html:
    return tag("span", text, style=f"pill {tone}")


def faint(*children: object) -> Html:
    return tag("div", *children, style="faint")


def table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> Html:
    heading = tag("thead", tag("tr", *(tag("th", cell) for cell in head))) if head else ""
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", heading, body), style="table")


def show(*children: object) -> None:
    st.html(tag("div", *children))


def notice(tone: Tone, *children: object) -> None:
    show(tag("div", *children, style=f"card {tone}"))


def set_up_page() -> None:
    # The icon is our own because the browser would fetch a Material one from a public font service.
    st.set_page_config("CUDA Graph Workbench", Path(__file__).with_name("icon.svg").read_text(), layout="wide")
    tones = "".join(f".wb-{tone} {{ --tone: {colour}; }}\n" for tone, colour in COLOURS.items())
    st.html(f"<style>{tones}{Path(__file__).with_name('style.css').read_text()}</style>")
    st.html(f"<script>{Path(__file__).with_name('page.js').read_text()}</script>", unsafe_allow_javascript=True)
