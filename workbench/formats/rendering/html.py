"""A view's blocks as HTML, which the pages, notebooks and reports share. Only their charts differ."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import assert_never
from urllib.parse import urlencode

from workbench.formats.rendering.markup import Html, faint, pill, quoting, table, tag
from workbench.views.blocks import (
    Beside,
    Block,
    Bullets,
    Card,
    Cell,
    Chart,
    Code,
    Document,
    Excerpt,
    Fold,
    Table,
    Text,
    TimelineOf,
)

_UNBROKEN = 14  # characters, up to which a cell's text is not wrapped


@dataclass(frozen=True)
class HtmlRenderer:
    draw: Callable[[Chart | TimelineOf], Html] = lambda _: Html()
    links: bool = False  # only a page of the app can lead to another

    def document(self, document: Document) -> Html:
        sections = (
            tag("section", tag("h2", section.title) if section.title else "", self.blocks(section.blocks))
            for section in document.sections
        )
        heading = tag("h1", document.title), faint(document.facts)
        return tag("article", *heading, self.blocks(document.lead), *sections, style="document")

    def blocks(self, blocks: Sequence[Block]) -> Html:
        return tag("div", *map(self.block, blocks), style="blocks")

    def block(self, block: Block) -> Html:
        match block:
            case Text():
                lead = tag("b", block.lead, " ") if block.lead else ""
                return tag("div", lead, quoting(block.text), style="prose" + " faint" * block.faint)
            case Bullets():
                return faint(tag("ul", *(tag("li", quoting(item)) for item in block.items))) if block.items else Html()
            case Table():
                return self._table(block)
            case Excerpt():
                return _excerpt(block)
            case Code():
                return tag("pre", block.text, style="code")
            case Card():
                return self._card(block)
            case Fold():
                return tag("details", tag("summary", block.title), self.blocks(block.blocks), style="fold")
            case Beside():
                return tag("div", *(self.blocks(column) for column in block.columns if column), style="beside")
            case Chart() | TimelineOf():
                return self.draw(block)
        assert_never(block)

    def _card(self, card: Card) -> Html:
        word = pill(card.word, card.tone) if card.word else ""
        heading = word, tag("b", quoting(card.title), " ") if card.title else "", quoting(card.text)
        if card.folded:
            inside: tuple[Html, ...] = (tag("details", tag("summary", *heading), self.blocks(card.body)),)
        else:
            inside = tag("div", *heading, style="headline" * card.headline), *map(self.block, card.body)
        return tag("div", *inside, style=f"card {card.tone}")

    def _table(self, block: Table) -> Html:
        if not (columns := block.columns()):
            return Html()
        rows = zip(*(map(self._cell, cells[: block.shown]) for _, cells in columns), strict=True)
        right = [any(cell.number is not None for cell in cells) for _, cells in columns]
        drawn = table([name for name, _ in columns], rows, right)
        return tag("div", drawn, faint(block.left_out)) if block.left_out else drawn

    def _cell(self, cell: Cell) -> Html:
        text = tag("b" if cell.strong else "span", cell.text, style="unbroken" * (len(cell.text) <= _UNBROKEN))
        if cell.query and self.links:
            text = tag("a", text, href=f"result?{urlencode(cell.query)}", target="_self")
        pills = (part for each in cell.tags for part in (" ", pill(*each)))
        return tag("div", text, *pills, faint(cell.help) if cell.help else "")


def _excerpt(excerpt: Excerpt) -> Html:
    indent = min((len(text) - len(text.lstrip()) for _, text in excerpt.lines if text.strip()), default=0)
    lines = [
        tag("div", tag("span", number, style="number"), text[indent:], style="culprit" * (number in excerpt.marked))
        for number, text in excerpt.lines
    ]
    return tag("div", *lines, style="excerpt") if lines else Html()
