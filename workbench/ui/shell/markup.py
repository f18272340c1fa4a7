"""Putting text on a page so that it stays text.

Streamlit reads most strings as Markdown, which would turn a name, a label or a message into links and images. So
whatever comes from a run or a file is shown through this module, `st.code` or `st.dataframe`, and never otherwise.
"""

import re
from pathlib import Path

import streamlit as st

from workbench.formats.rendering.markup import Html, quoting, stylesheet, tag
from workbench.records.text import printable_line
from workbench.views.blocks import Tone

_WRAPPED = re.compile(r"\n(?![ \t]*(?:[-*+•]|\d+[.)]) )[ \t]*")


def show(*children: object) -> None:
    st.html(tag("div", *children))


def notice(tone: Tone, *children: object) -> None:
    show(tag("div", *children, style=f"card {tone}"))


def paragraphs(text: str) -> list[Html]:
    """A blank line parts paragraphs. Other line breaks are the file's and not the reader's, but for those of a list."""
    joined = (_WRAPPED.sub(" ", part.strip()) for part in re.split(r"\n\s*\n", text))
    return [tag("div", quoting(part), style="prose paragraph") for part in joined if part]


def label(text: str) -> str:
    """For where Streamlit takes only Markdown, such as a heading."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", printable_line(text))


def set_up_page() -> None:
    here = Path(__file__).parent
    # The icon is our own because the browser would fetch a Material one from a public font service.
    st.set_page_config("CUDA Graph Workbench", (here / "icon.svg").read_text(), layout="wide")
    st.html(f"<style>{stylesheet()}{(here / 'style.css').read_text()}</style>")
    st.html(f"<script>{(here / 'page.js').read_text()}</script>", unsafe_allow_javascript=True)
