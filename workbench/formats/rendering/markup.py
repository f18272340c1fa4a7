"""HTML in which text stays text."""

import html
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from workbench.charts import palette
from workbench.records.text import printable
from workbench.views.blocks import Tone

COLOURS: dict[Tone, str] = {
    "good": palette.GRAPH,
    "bad": palette.FAULT,
    "caution": palette.CAUTION,
    "info": palette.EAGER,
    "plain": palette.NEUTRAL,
}


class Html(str):
    """Markup made by `tag`. Any other string is escaped."""


def tag(name: str, *children: object, style: str = "", **attributes: str) -> Html:
    """`style` names classes of `blocks.css`."""
    inner = "".join(child if isinstance(child, Html) else html.escape(printable(str(child))) for child in children)
    if style:
        attributes["class"] = " ".join(f"wb-{word}" for word in style.split())
    written = "".join(f' {key}="{html.escape(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{written}>{inner}</{name}>")


def quoting(message: object) -> Html:
    """A message, with what it puts between backticks set as code."""
    pieces = re.split(r"`([^`\n]+)`", str(message))
    return tag("span", *(tag("code", piece) if index % 2 else piece for index, piece in enumerate(pieces)))


def pill(text: str, tone: Tone) -> Html:
    return tag("span", text, style=f"pill {tone}")


def faint(*children: object) -> Html:
    return tag("div", *children, style="faint")


def table(head: Sequence[object], rows: Iterable[Sequence[object]], right: Sequence[bool] = ()) -> Html:
    def row(name: str, cells: Sequence[object]) -> Html:
        styles = ["right" * flush for flush in right] or [""] * len(cells)
        return tag("tr", *(tag(name, cell, style=style) for cell, style in zip(cells, styles, strict=True)))

    heading = tag("thead", row("th", head)) if any(head) else ""
    return tag("div", tag("table", heading, tag("tbody", *(row("td", cells) for cells in rows))), style="table")


def stylesheet() -> str:
    tones = "".join(f".wb-{tone} {{ --tone: {colour}; }}\n" for tone, colour in COLOURS.items())
    return tones + Path(__file__).with_name("blocks.css").read_text()
