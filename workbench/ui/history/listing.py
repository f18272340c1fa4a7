"""A short list of runs, each with its verdict and a link."""

from collections.abc import Sequence

import streamlit as st

from workbench.analysis.sweeps import swept
from workbench.formats.rendering.markup import faint, pill, tag
from workbench.records.run import Run
from workbench.ui.shell import links
from workbench.ui.shell.markup import show
from workbench.views import words

_MOST_POINTS_APART = 3  # a sweep over a few choices is about each one's verdict


def show_list(runs: Sequence[Run]) -> None:
    """A long sweep takes one row, which opens its curve."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(run.sweep or run.id, []).append(run)
    for points in groups.values():
        if len(points) > _MOST_POINTS_APART:
            _row(points[0], f"A sweep of {len(points)} runs, over {' and '.join(swept(points))}.", "", points)
        else:
            for run in points:
                _row(run, words.sentence(run), words.settings(run, brief=True), [run])


def _row(run: Run, sentence: str, settings: str, points: Sequence[Run]) -> None:
    pills = (pill(*outcome) for outcome in dict.fromkeys(map(words.outcome, points)))
    with st.container(border=True, horizontal=True, vertical_alignment="center", wrap=False):
        show(
            tag("div", *pills, tag("b", run.name), f" · {run.label}" * bool(run.label)),
            tag("div", sentence),
            faint(words.joined(words.provenance(run), settings)),
        )
        links.to_run(run.id)


def show_recorded(runs: Sequence[Run]) -> None:
    if runs:
        st.caption("Measured on the GPU that each names, and analysed again here from the raw recording.")
        show_list(runs)
    else:
        st.info(
            "This installation has no recorded runs in `experiments/demos/`. Make a run of your own on the Run page."
        )
