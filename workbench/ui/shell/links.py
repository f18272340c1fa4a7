"""The pages, by their scripts, and links between them."""

from collections.abc import Sequence

import streamlit as st

START = "pages/lab/start.py"
RUN = "pages/lab/run.py"
IMPORT = "pages/lab/importing.py"
FAULTS = "pages/lab/faults.py"
CLOCKS = "pages/lab/clocks.py"
RESULT = "pages/results/result.py"
COMPARE = "pages/results/compare.py"
REGIONS = "pages/results/regions.py"
HISTORY = "pages/results/history.py"
DEMOS = "pages/results/demos.py"


def to_run(run_id: str, label: str = "Open", *, disabled: bool = False) -> None:
    st.page_link(RESULT, label=label, icon=":material/link:", query_params={"run": run_id}, disabled=disabled)


def to_comparison(run_ids: Sequence[str], label: str = "Compare", *, disabled: bool = False) -> None:
    ids = [("run", run_id) for run_id in run_ids]
    st.page_link(COMPARE, label=label, icon=":material/compare_arrows:", query_params=ids, disabled=disabled)


def to_demo_maker(run_ids: Sequence[str], label: str) -> None:
    ids = [("run", run_id) for run_id in run_ids]
    st.page_link(DEMOS, label=label, icon=":material/slideshow:", query_params=ids, disabled=not ids)
