"""Choosing runs, and setting them side by side."""

import re
import string
from collections.abc import Mapping, Sequence

import pandas as pd
import streamlit as st

from workbench.analysis.comparison import Comparison
from workbench.records.run import Run
from workbench.ui.demos.story import twins
from workbench.ui.result.timings import show_timings
from workbench.ui.shell import links, words
from workbench.ui.shell.markup import faint, notice, pill, show, table, tag
from workbench.ui.shell.session import lab, reported

_OFFERED = 100
_LETTERS = string.ascii_uppercase[:12]


def pick_runs() -> list[Run]:
    """The address holds the choice, so that a comparison has a link. With none there, it opens on a likely pair."""
    stored = lab().runs.find(limit=_OFFERED)
    asked = "run" in st.query_params or st.session_state.get("compared") == []
    chosen = _linked() if asked else _likely(stored)
    if len(chosen) > len(_LETTERS):
        st.toast(f"Only the first {len(_LETTERS)} of the {len(chosen)} runs are compared.")
    runs = {run.id: run for run in (*chosen, *stored, *lab().runs.recorded())}
    st.session_state["compared"] = list(dict.fromkeys(run.id for run in chosen))[: len(_LETTERS)]
    # The browser sends back labels, so they leave out the status, which may change while the run is chosen.
    labels = {run.id: words.one_line(run) for run in runs.values()}
    ids = st.multiselect(
        "Runs to compare. The first is the baseline. For older ones, tick them in the history.",
        labels,
        format_func=labels.__getitem__,
        max_selections=len(_LETTERS),
        key="compared",
        on_change=lambda: st.query_params.from_dict({"run": st.session_state["compared"]}),
    )
    if ids != st.query_params.get_all("run"):
        st.query_params.from_dict({"run": ids})
    return [runs[run_id] for run_id in ids]


def _linked() -> list[Run]:
    runs = []
    for run_id in st.query_params.get_all("run"):
        with reported():
            runs.append(lab().runs.get(run_id))
    return runs


def _likely(stored: Sequence[Run]) -> list[Run]:
    """The latest timed run, after the one before it of the same experiment; else the recorded fault and its fix."""
    if timed := [run for run in stored if run.summary.timings]:
        return [run for run in timed if run.name == timed[0].name][1::-1]
    return [run for run in reversed(twins(lab().runs.recorded())) if run]


def show_comparison(runs: Sequence[Run]) -> None:
    lettered = dict(zip(_LETTERS, runs, strict=False))
    comparison = lab().runs.compare([run.id for run in runs])
    for letter, run in lettered.items():
        with st.container(horizontal=True, vertical_alignment="center", wrap=False):
            title = tag("b", f"{letter} · {run.name} {run.label} "), pill(*words.outcome(run))
            show(tag("div", *title, words.sentence(run)), faint(f"{words.provenance(run)} · run {run.id}"))
            links.to_run(run.id)
    show_warnings(comparison, lettered)
    if len(runs) == 1:
        st.info("Add a second run above, or tick several in the history, to compare them.")
    if rows := differences(comparison):
        show(table(["Settings that differ", *lettered], rows))
    st.header("Times", anchor=False)
    if comparison.readings:
        show_timings(lettered)
    untimed = {letter: run for letter, run in lettered.items() if not run.summary.timings}
    if experiments := ", ".join(letter for letter, run in untimed.items() if run.config):
        st.info(f"There are no times for {experiments}. Run it to its end, with at least one timing method.")
    if traced := ", ".join(letter for letter, run in untimed.items() if not run.config):
        st.info(f"There are no clock times for {traced}: only an experiment is timed. Make one on the Run page.")
    _kernels(comparison, list(lettered))


def show_warnings(comparison: Comparison, runs: Mapping[str, Run]) -> None:
    if comparison.warnings:
        notice("caution", *(tag("div", _by_letter(warning, runs)) for warning in comparison.warnings))


def differences(comparison: Comparison) -> list[list[object]]:
    return [[name, *map(_setting, values)] for name, values in comparison.settings.items()]


def _by_letter(warning: str, runs: Mapping[str, Run]) -> str:
    for letter, run in runs.items():
        warning = re.sub(rf"^{re.escape(run.id)}(?=[ :])", f"Run {letter}", warning)
    return warning


def _setting(value: object) -> str:
    return "–" if value is None else ", ".join(value) if isinstance(value, list) else words.as_typed(value)


def _kernels(comparison: Comparison, letters: Sequence[str]) -> None:
    if not comparison.kernels:
        return
    st.header("Kernels in one call", anchor=False)
    st.caption(
        "Of each run's graph or, where it has none, of its eager call. For a trace or a script, of one graph launch. "
        "Launches are a mean over calls, and kernels whose counts differ come first."
    )
    columns: dict[str, list[object]] = {"Kernel": [kernel.name for kernel in comparison.kernels]}
    formats = {}
    for index, letter in enumerate(letters):
        columns[f"{letter}: launches"] = [kernel.per_call[index] for kernel in comparison.kernels]
        columns[f"{letter}: GPU time (µs)"] = [kernel.total_us[index] for kernel in comparison.kernels]
        formats[f"{letter}: GPU time (µs)"] = st.column_config.NumberColumn(format="%.2f")
    st.dataframe(pd.DataFrame(columns), hide_index=True, column_config=formats, placeholder="–")
