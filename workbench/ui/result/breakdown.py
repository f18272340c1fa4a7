"""Where the time of one call goes."""

import pandas as pd
import streamlit as st

from workbench.analysis.breakdown import SHARES, ModeBreakdown, breakdown, describe_costs, figures
from workbench.analysis.names import shorten
from workbench.charts.breakdown import breakdown_chart
from workbench.charts.timings import mode_name
from workbench.records.recording import Recording
from workbench.records.summary import Summary
from workbench.ui.shell.markup import Html, faint, show, table, tag


def show_breakdown(recording: Recording, summary: Summary) -> None:
    parts = breakdown(recording, summary)
    if not (rows := figures(parts)) and parts.capture_us is None:
        return
    st.header("Where the time goes", anchor=False)
    if any(mode.shares_us for mode in parts.modes):
        st.altair_chart(breakdown_chart(parts), width="stretch")
    else:
        st.caption("Time a run with both `cupti` and `wall` to split its call into copies, launch, kernels and gaps.")
    show(tag("p", describe_costs(parts)))
    if rows:
        numbers, kernels = st.columns(2, gap="large")
        with numbers:
            named = [[_explained(name), *(cell or "–" for cell in cells)] for name, *cells in rows]
            show(table(["One call", *(mode_name(mode.mode) for mode in parts.modes)], named))
        if modes := [mode for mode in reversed(parts.modes) if mode.kernels]:
            for tab, mode in zip(kernels.tabs([f"Kernels: {mode_name(m.mode)}" for m in modes]), modes, strict=True):
                with tab:
                    _kernels(mode)


def _explained(name: str) -> Html:
    return tag("div", name, faint(SHARES.get(name, "")))


def _kernels(mode: ModeBreakdown) -> None:
    rows = [(shorten(kernel.name), kernel.per_call, kernel.median_us, kernel.total_us) for kernel in mode.kernels]
    columns = ["Kernel", "Launches", "Median (µs)", "In a call (µs)"]
    formats = dict.fromkeys(columns[2:], st.column_config.NumberColumn(format="%.2f"))
    st.dataframe(pd.DataFrame(rows, columns=columns), hide_index=True, column_config=formats)
