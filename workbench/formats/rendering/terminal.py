"""A view as Rich text and tables. Every string goes through `plain`, so none is read as markup."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import assert_never

import rich.table
import rich.text
from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.padding import Padding

from workbench.records.text import printable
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
    Section,
    Table,
    Text,
    TimelineOf,
    Tone,
)

_COLOURS: dict[Tone, str] = {"good": "green", "bad": "red", "caution": "yellow", "info": "cyan", "plain": ""}
_UNWRAPPED = 100_000
_Column = tuple[str, list[Cell]]


def plain(text: object, style: str = "") -> rich.text.Text:
    return rich.text.Text(printable(str(text)), style)


def table(*headings: str, right: Sequence[bool] = ()) -> rich.table.Table:
    result = rich.table.Table(
        box=box.SIMPLE_HEAD, show_header=any(headings), show_edge=False, pad_edge=False, collapse_padding=True
    )
    for heading, flush in zip(headings, right or [False] * len(headings), strict=True):
        result.add_column(
            plain(heading), justify="right" if flush else "left", overflow="fold", no_wrap=flush or heading == "Id"
        )
    return result


def render_document(document: Document) -> Iterator[RenderableType]:
    """The verdict comes first, and what the run was after it."""
    yield from render(document.lead, spaced=False)
    if document.facts:
        yield plain(f"{document.title} · {document.facts}", "dim")
    for section in document.sections:
        yield from render_section(section)


def render_section(section: Section) -> Iterator[RenderableType]:
    if parts := list(render(section.blocks)):
        yield from ("", plain(section.title, "bold underline")) if section.title else ("",)
        yield from parts


def render(blocks: Sequence[Block], *, spaced: bool = True) -> Iterator[RenderableType]:
    """With `spaced`, a blank line follows each card and table but the last."""
    gap = False
    for block in blocks:
        if parts := list(_block(block)):
            yield from [""] * gap + parts
            gap = spaced and isinstance(block, Card | Table | Beside)


def as_text(parts: Iterator[RenderableType]) -> str:
    """With no colour and no wrapping, for a result's `repr` or a failed assertion."""
    console = Console(file=(text := io.StringIO()), width=_UNWRAPPED, color_system=None, force_jupyter=False)
    console.print(Group(*parts))
    return re.sub(r"(?m)(?<! ) +$", "", text.getvalue()).strip()


def _block(block: Block) -> Iterator[RenderableType]:
    match block:
        case Text():
            lead = plain(f"{block.lead} " * bool(block.lead), "bold")
            yield rich.text.Text.assemble(lead, plain(block.text, "dim" * block.faint))
        case Bullets():
            yield from (plain(f"· {item}") for item in block.items)
        case Table():
            yield from _table(block)
        case Excerpt():
            for number, line in block.lines:
                here = number in block.marked
                yield plain(f"{'>' if here else ' '} {number:4} | {line}", "bold" if here else "dim")
        case Code():
            yield plain(block.text)
        case Card():
            yield from _card(block)
        case Beside():
            yield from render([inner for column in block.columns for inner in column])
        case Fold() | Chart() | TimelineOf():
            pass
        case _:
            assert_never(block)


def _card(card: Card) -> Iterator[RenderableType]:
    word = (plain(card.word, f"bold {_COLOURS[card.tone]}"), ": ") if card.word else ()
    title = plain(f"{card.title} " * bool(card.title), "bold")
    yield rich.text.Text.assemble(*word, title, plain(card.text, "bold" * card.headline))
    if body := list(render(card.body, spaced=False)):
        yield Padding(Group(*body), (0, 0, 0, 2), expand=False)


def _table(block: Table) -> Iterator[RenderableType]:
    if columns := [(name, cells[: block.shown]) for name, cells in block.columns()]:
        yield _Fitted(columns, block.keys)
    if block.left_out:
        yield plain(block.left_out, "dim")


@dataclass(frozen=True)
class _Fitted:
    """Rich would fit a table to a narrow terminal by folding each cell, numbers too."""

    columns: list[_Column]
    keys: int

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        keys, parts = self.columns[: self.keys], list[list[_Column]]([[]])
        for column in self.columns[self.keys :]:
            if keys and parts[-1] and _width([*keys, *parts[-1], column]) > options.max_width:
                parts.append([])
            parts[-1].append(column)
        for index, part in enumerate(parts):
            yield from [""] * bool(index)
            yield _drawn([*keys, *part], self.keys if index else 0)


def _width(columns: Sequence[_Column]) -> int:
    return sum(max(len(name), *(len(str(cell)) for cell in cells)) + 2 for name, cells in columns) - 1


def _drawn(columns: Sequence[_Column], repeated: int) -> rich.table.Table:
    """Without a row that has only what is repeated from an earlier part."""
    right = [any(cell.number is not None for cell in cells) for _, cells in columns]
    result = table(*(name for name, _ in columns), right=right)
    for row in zip(*(map(_cell, cells) for _, cells in columns), strict=True):
        if any(cell.plain for cell in row[repeated:]):
            result.add_row(*row)
    return result


def _cell(cell: Cell) -> rich.text.Text:
    parts = [plain(cell.text), *(plain(tag.text, _COLOURS[tag.tone]) for tag in cell.tags)]
    return plain(" ").join(part for part in parts if part.plain)
