"""The demos that can be played here."""

import re
from collections.abc import Mapping

import streamlit as st

from workbench.analysis.words import count
from workbench.formats.rendering.markup import faint, quoting, tag
from workbench.records.demo import Demo
from workbench.ui.shell import links
from workbench.ui.shell.markup import show
from workbench.ui.shell.session import lab


def show_demos(demos: Mapping[str, Demo]) -> None:
    for demo_id, demo in demos.items():
        with st.container(border=True, horizontal=True, vertical_alignment="center", wrap=False):
            size = f"{count(len(demo.steps), 'step')}, {count(len(demo.run_ids), 'run')}"
            size += " · ships with the workbench" * lab().demos.is_shipped(demo_id)
            show(tag("div", demo.title, style="headline"), *paragraphs(demo.text), faint(size))
            st.page_link(links.DEMOS, label="Play", icon=":material/slideshow:", query_params={"demo": demo_id})


def paragraphs(text: str) -> list[object]:
    """A blank line parts paragraphs. Other line breaks are the TOML file's, not the reader's."""
    return [tag("div", quoting(" ".join(part.split())), style="prose") for part in re.split(r"\n\s*\n", text) if part]
