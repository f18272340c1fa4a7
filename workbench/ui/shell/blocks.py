"""A view's blocks on a page. Text is the HTML that reports have; charts, code and long tables are Streamlit's own."""

from collections.abc import Callable, Sequence

import pandas as pd
import streamlit as st

from workbench.charts.drawing import drawing
from workbench.formats.rendering.html import HtmlRenderer
from workbench.records.text import printable
from workbench.ui.shell.markup import label
from workbench.views.blocks import Beside, Block, Chart, Code, Fold, Section, Table, TimelineOf

_HTML = HtmlRenderer(links=True)
_TALLEST_PX = 480
_LINES_THAT_FIT = 22


def show_section(section: Section, key: str, timeline: Callable[[TimelineOf], None] | None = None) -> None:
    if section.title:
        st.header(label(section.title), anchor=section.key if section.key == "timeline" else False)
    show_blocks(section.blocks, f"{key}-{section.key}", timeline)


def show_blocks(blocks: Sequence[Block], key: str, timeline: Callable[[TimelineOf], None] | None = None) -> None:
    """`key` tells these blocks' widgets from all others on the page."""
    for index, block in enumerate(blocks):
        own = f"{key}-{index}"
        match block:
            case Chart():
                st.altair_chart(drawing(block), width="stretch", key=f"chart-{own}")
            case TimelineOf() if timeline:
                timeline(block)
            case Code():
                height = _TALLEST_PX if block.text.count("\n") > _LINES_THAT_FIT else None
                numbered = block.language in ("python", "cpp")
                st.code(printable(block.text), block.language, line_numbers=numbered, height=height or "content")
            case Beside():
                filled = [column for column in block.columns if column]
                for place, column in enumerate(st.columns(len(filled), gap="large")):
                    with column:
                        show_blocks(filled[place], f"{own}-{place}")
            case Fold():
                _fold(block, own)
            case _:
                st.html(_HTML.blocks([block]))
                if isinstance(block, Table) and block.left_out:
                    _fold(Fold(f"All {len(block.rows):,} rows", [block]), own)


@st.fragment
def _fold(fold: Fold, key: str) -> None:
    """Drawn only when it is open. In it a long table is whole, and can be sorted."""
    with (section := st.expander(label(fold.title), key=f"fold-{key}", on_change="rerun")):
        for index, block in enumerate(fold.blocks if section.open else ()):
            if isinstance(block, Table) and block.left_out:
                _grid(block)
            else:
                show_blocks([block], f"{key}-{index}")


def _grid(table: Table) -> None:
    """A column of numbers is sorted by them, and shown in the view's own words."""
    values: dict[str, list[object]] = {}
    texts = {}
    for name, cells in table.columns():
        while name in values:
            name += " "
        if any(cell.number is not None for cell in cells):
            values[name], texts[name] = [cell.number for cell in cells], {cell.number: str(cell) for cell in cells}.get
        else:
            values[name] = [printable(str(cell)) for cell in cells]
    frame = pd.DataFrame(values)
    fits = frame.size <= pd.get_option("styler.render.max_elements")
    st.dataframe(frame.style.format(texts, na_rep="") if fits else frame, hide_index=True, placeholder="")  # type: ignore[arg-type]
