"""A run beside an earlier one: that which the address names as `before`, or else the last of its experiment."""

from collections.abc import Mapping

import streamlit as st

from workbench.analysis.comparison import Reading, main_mode
from workbench.analysis.timings import EAGER, REPLAY_ALONE
from workbench.analysis.words import microseconds
from workbench.lab.pairs import earlier_run, is_captured, toggled
from workbench.records.run import Run
from workbench.ui.history.compare import differences, show_warnings
from workbench.ui.result.timings import change
from workbench.ui.shell import links, words
from workbench.ui.shell.markup import Html, faint, notice, pill, show, table, tag
from workbench.ui.shell.session import lab, reported


def show_before_and_after(run: Run) -> None:
    named = st.query_params.get("before")
    with reported():
        before = lab().runs.get(named) if named else earlier_run(lab().runs, run)
        if run.status != "done" or run.config is None:
            return
        if before is None or before.id == run.id:
            if not is_captured(run) and not run.sweep and not lab().jobs.gpu_problem():
                st.caption("Turn capture on and run it again, and the two runs will be shown side by side.")
            return
        if toggled(before, run):
            off, on = sorted((before, run), key=is_captured)
            title, sides = "capture off and on", {"Capture off": off, "Capture on": on}
        else:
            title, sides = "beside an earlier run", {"Before": before, "After": run}
        with st.expander(f"**Before and after:** {title}", expanded=bool(named) or toggled(before, run)):
            _pair(sides, run)


def _pair(sides: Mapping[str, Run], shown: Run) -> None:
    ids = [run.id for run in sides.values()]
    comparison = lab().runs.compare(ids)
    for column, (title, run) in zip(st.columns(2), sides.items(), strict=True):
        with column:
            _side(title + " (this run)" * (run is shown), run)
    show_warnings(comparison, {f"“{title}”": run for title, run in sides.items()})
    first, second = (
        {r.timing.method: r for r in comparison.readings if (r.run, r.timing.mode) == (run.id, main_mode(run))}
        for run in sides.values()
    )
    alone = any(main_mode(run) in REPLAY_ALONE for run in sides.values())
    label = "Without input copies, by {}" if alone else "One call, by {}"
    rows = [row for name in sorted(first, reverse=True) for row in _with_copies(first[name], second.get(name))]
    if alone and any(main_mode(run) not in (EAGER, *REPLAY_ALONE) for run in sides.values()):
        st.caption("`regions` and `reduce-overhead` always copy their inputs, so only whole calls are compared.")
    else:
        rows += [[label.format(name), *_times(first.get(name), second.get(name))] for name in first | second]
    if rows := rows + [[tag("code", name), *values, ""] for name, *values in differences(comparison)]:
        show(table(["", *sides, "Change"], rows))
    with st.container(horizontal=True):
        links.to_comparison(ids, "Compare them in full")
        links.to_run(next(run_id for run_id in ids if run_id != shown.id), "Open the other run")


def _side(title: str, run: Run) -> None:
    word, tone = words.outcome(run)
    facts = " · ".join(filter(None, (words.provenance(run), run.label, words.codes(run))))
    notice(tone, tag("div", pill(word, tone), tag("b", title)), tag("div", words.sentence(run)), faint(facts))


def _with_copies(before: Reading, after: Reading | None) -> list[list[object]]:
    """What the verdicts speak of. A side with no such time copies nothing, or has its copies in its call."""
    if not (after and (before.with_copies_us or after.with_copies_us)):
        return []
    old_us, new_us = (each.with_copies_us or each.timing.median_us for each in (before, after))
    ratio = _change(after, new_us / old_us, with_copies=True)
    return [[tag("b", f"A whole call, by {after.timing.method}"), _time(before, old_us), _time(after, new_us), ratio]]


def _times(before: Reading | None, after: Reading | None) -> list[object]:
    if not (before and after and before.timing.median_us):
        return [_time(before), _time(after), "–"]
    ratio = _change(after, after.timing.median_us / before.timing.median_us, with_copies=False)
    return [_time(before), _time(after), ratio]


def _change(after: Reading, value: float, *, with_copies: bool) -> object:
    """Only the row that the comparison goes by gets its outcome and interval."""
    if after.against_baseline is None:
        return "–"
    return change(after.against_baseline) if after.ratio_has_copies == with_copies else f"{value:.2f}× the time"


def _time(reading: Reading | None, other_us: float | None = None) -> Html:
    if reading is None:
        return faint("not timed")
    mark = "" if reading.timing.trusted else pill("untrusted", "bad")
    return tag("div", tag("b", microseconds(other_us or reading.timing.median_us), " "), mark)
