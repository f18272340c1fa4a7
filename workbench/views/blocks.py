"""What a view is made of. Every string is plain text; in a `Text`, `Bullets` or `Card`, backticks mark code."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal, NamedTuple

from workbench.analysis.words import microseconds
from workbench.records.recording import Recording

Tone = Literal["good", "bad", "caution", "info", "plain"]


class Tag(NamedTuple):
    """A word in a colour."""

    text: str
    tone: Tone


@dataclass(frozen=True)
class Cell:
    text: str = ""
    _: KW_ONLY
    number: float | None = None  # what it is sorted by. A column of numbers is set flush right
    tags: Sequence[Tag] = ()
    strong: bool = False
    help: str = ""  # what it means, which the terminal leaves out
    query: Mapping[str, str] | None = None  # on a page it links to /result with this: a run, and a timeline's `Place`

    def __str__(self) -> str:
        return " ".join(filter(None, (self.text, *(tag.text for tag in self.tags))))


@dataclass(frozen=True)
class Table:
    """A column in which every cell is empty is left out."""

    head: Sequence[str]
    rows: Sequence[Sequence[Cell | str]]
    shown: int | None = None  # how many rows a long one shows. A page offers them all, to sort
    keys: int = 0  # columns that name a row. With some, a terminal too narrow for the table parts it, and repeats them

    def columns(self) -> list[tuple[str, list[Cell]]]:
        cells = [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in self.rows]
        columns = zip(self.head, zip(*cells, strict=True), strict=False)
        return [(name, list(column)) for name, column in columns if any(map(str, column))]

    @property
    def left_out(self) -> str:
        more = len(self.rows[self.shown :]) if self.shown else 0
        return f"The first {self.shown:,} of {len(self.rows):,} rows." if more else ""


@dataclass(frozen=True)
class Text:
    text: str = ""
    _: KW_ONLY
    lead: str = ""  # in bold, before it
    faint: bool = False


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Excerpt:
    """Numbered lines of source."""

    lines: Sequence[tuple[int, str]]
    marked: Sequence[int | None] = ()


@dataclass(frozen=True)
class Code:
    text: str
    language: str | None = None


@dataclass(frozen=True)
class Card:
    tone: Tone
    word: str = ""  # in the tone's colour
    title: str = ""
    text: str = ""
    body: Sequence["Block"] = ()
    _: KW_ONLY
    headline: bool = False
    folded: bool = False  # where a face can fold, the body opens on a click


@dataclass(frozen=True)
class Fold:
    """For reference: it opens on a click, and the terminal leaves it out."""

    title: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Beside:
    """Side by side where there is room."""

    columns: Sequence[Sequence["Block"]]


@dataclass(frozen=True)
class Chart:
    """`charts.drawing` draws `data` by its type. The terminal cannot, so its figures must be in a table too."""

    data: object
    half: bool = False  # it stands beside another


@dataclass(frozen=True)
class TimelineOf:
    """Interactive on a page, and a picture of its opening view in a report or a notebook."""

    run_id: str
    recording: Recording


Block = Text | Bullets | Table | Excerpt | Code | Card | Fold | Beside | Chart | TimelineOf


@dataclass(frozen=True)
class Section:
    key: str  # by which a page or a demo's step asks for it
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Document:
    title: str
    facts: str
    lead: Sequence[Block]  # the verdict
    sections: Sequence[Section] = field(default_factory=list)

    def blocks_of(self, *keys: str) -> list[Block]:
        return [block for section in self.sections if section.key in keys for block in section.blocks]


def walk(blocks: Sequence[Block]) -> Iterator[Block]:
    """Each block, and all that it holds but for what is in a `Fold`."""
    for block in blocks:
        yield block
        if isinstance(block, Card):
            yield from walk(block.body)
        elif isinstance(block, Beside):
            yield from walk([inner for column in block.columns for inner in column])


def time_cell(value_us: float | None, *, trusted: bool = True, strong: bool = False) -> Cell:
    if value_us is None:
        return Cell()
    return Cell(
        microseconds(value_us), number=value_us, strong=strong, tags=() if trusted else [Tag("untrusted", "bad")]
    )


def count_cell(number: float | None) -> Cell:
    """A mean of whole numbers gets the decimals that it needs."""
    return Cell() if number is None else Cell(f"{number:,.2f}".rstrip("0").removesuffix("."), number=number)
