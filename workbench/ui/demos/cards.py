"""The demos that can be played here."""

from collections.abc import Mapping

import streamlit as st

from workbench.analysis.words import count
from workbench.formats.rendering.markup import faint, tag
from workbench.records.demo import Demo
from workbench.ui.shell import links
from workbench.ui.shell.markup import paragraphs, show
from workbench.ui.shell.session import lab
from workbench.views import words


def show_demos(demos: Mapping[str, Demo]) -> None:
    """A correction is a new demo, so those of one title are its versions. The newest has the card."""
    saved_at = lab().demos.saved_at()
    versions: dict[str, list[str]] = {}
    for demo_id, demo in demos.items():
        versions.setdefault(demo.title, []).append(demo_id)

    def about(demo_id: str) -> str:
        demo = demos[demo_id]
        origin = (
            f"added {saved_at[demo_id]:%Y-%m-%d %H:%M:%S} UTC" if demo_id in saved_at else "ships with the workbench"
        )
        return words.joined(f"{count(len(demo.steps), 'step')}, {count(len(demo.run_ids), 'run')}", origin)

    for title, (newest, *earlier) in versions.items():
        with st.container(border=True):
            _row(
                newest,
                "Play",
                tag("div", title, style="headline"),
                *paragraphs(demos[newest].text),
                faint(about(newest)),
            )
            for demo_id in earlier:
                _row(demo_id, "Play that one", faint(f"An earlier version: {about(demo_id)}"))


def _row(demo_id: str, label: str, *text: object) -> None:
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        show(*text)
        st.page_link(links.DEMOS, label=label, icon=":material/slideshow:", query_params={"demo": demo_id})
