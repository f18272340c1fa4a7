"""A run's plan: its regions and eager steps, inputs, cache and memory, and the operators to mark unsafe."""

import dataclasses
from pathlib import PurePath

import pandas as pd
import streamlit as st

from workbench.charts.regions import regions_chart
from workbench.records import plan_text as text
from workbench.records.config import Config
from workbench.records.events import Regions
from workbench.records.plan import Entry, Plan, Report
from workbench.records.run import Run
from workbench.ui.launch.config_files import save_form
from workbench.ui.shell import links, words
from workbench.ui.shell.markup import faint, notice, pill, quoting, show, table, tag
from workbench.ui.shell.session import lab, read, reported
from workbench.ui.shell.starting import start_once

_REFRESH_S = 0.5
_RECENT_RUNS = 200
_MOST_STEPS = 60


def pick_run() -> Run | None:
    """The run in the link, or else the latest that has a plan."""
    known = [*lab().runs.find(limit=_RECENT_RUNS), *lab().runs.recorded()]
    runs = {run.id: run for run in known if run.config and run.config.graph == "regions"}
    if wanted := st.query_params.get("run"):
        run = lab().runs.get(wanted)
        runs = {**runs, run.id: run}
        wanted = run.id
    if not runs:
        return None
    chosen = st.selectbox(
        "Run", runs, list(runs).index(wanted) if wanted else 0, format_func=lambda key: words.one_line(runs[key])
    )
    st.query_params["run"] = chosen
    return runs[chosen]


def plan_another() -> None:
    with st.popover("Plan an experiment", icon=":material/add:", disabled=lab().read_only):
        name = st.selectbox("Experiment", [each.name for each in lab().catalogue.experiments()], key="plan-experiment")
        if st.button("Plan", key="plan", type="primary") and name:
            with reported():
                _open(start_once(name, lambda: [lab().jobs.plan(lab().catalogue.resolve(name))]))


def show_run(run: Run, *, controls: bool = True) -> None:
    if not run.finished:
        return _waiting(run.id)
    if (regions := read(run.id)[0].last(Regions)) is None:
        return notice("caution", quoting(run.error or "This run has no plan. Run it again with the regions mode."))
    entries = [entry for entry in regions.report.entries if entry.plan or entry.reason]
    for number, entry in enumerate(entries):
        _entry(run, entry, regions.approximate, number)
    if not regions.approximate:
        _cache(regions.report)
    if run.config and controls:
        _mark_unsafe(run, run.config, [entry.plan for entry in entries if entry.plan])


@st.fragment(run_every=_REFRESH_S)
def _waiting(run_id: str) -> None:
    with reported():
        if (run := lab().runs.get(run_id)).finished:
            st.rerun()
        show(pill(f"{run.stage or 'Starting'}…", "info"))
        if st.button("Cancel", key="cancel", icon=":material/stop:", disabled=lab().read_only):
            lab().runs.cancel(run_id)


def _entry(run: Run, entry: Entry, approximate: bool, number: int) -> None:
    facts = (text.APPROXIMATE if approximate else words.provenance(run), f"Key: {entry.key}", *entry.notes)
    tone = "caution" if entry.reason else "info" if approximate else "good"
    notice(tone, tag("div", tag("b", quoting(text.verdict(entry, approximate)))), *map(faint, facts))  # type: ignore[arg-type]
    if not (plan := entry.plan) or not plan.steps:
        return
    st.altair_chart(regions_chart(plan, entry.pool_bytes), width="stretch", key=f"regions-{number}")
    steps, inputs, operators = st.tabs(["Steps", "Inputs", "Operators"])
    with steps:
        _steps(plan)
        show(faint(f"At most {text.size(plan.peak_bytes)} is live. The graphs' pool: {text.size(entry.pool_bytes)}."))
    with inputs:
        show(tag("p", text.inputs(plan)))
        rows = [(each.name, each.kind, each.nbytes, each.reason) for each in plan.inputs]
        st.dataframe(pd.DataFrame(rows, columns=["Tensor", "Kind", "Bytes", "Why"]), hide_index=True)
    with operators:
        st.dataframe(_operators(plan))


def _steps(plan: Plan) -> None:
    names = text.titles(plan)
    rows = [
        (
            pill(name, "good" if step.graphed else "info"),
            text.extent(plan, step),
            text.why(plan, step, names),
            *(tag("span", size, style="unbroken") for size in text.sizes(step.effects)),
        )
        for step, name in zip(plan.steps[:_MOST_STEPS], names, strict=False)
    ]
    with st.container(height=420 if len(rows) > 10 else "content", border=False):
        show(table(("Step", "Where", "Why", *text.EFFECTS), rows))
    if len(plan.steps) > _MOST_STEPS:
        show(faint(f"The first {_MOST_STEPS} of {len(plan.steps):,} steps. The Operators tab has them all."))


def _operators(plan: Plan) -> pd.DataFrame:
    owners = [
        name for step, name in zip(plan.steps, text.titles(plan), strict=True) for _ in range(step.start, step.stop)
    ]
    rows = [
        (op.name, owner if owner != op.family else "eager", op.module, op.place, *dataclasses.astuple(effects), reason)
        for op, owner, effects, reason in zip(plan.trace.ops, owners, plan.effects, plan.reasons, strict=True)
    ]
    return pd.DataFrame(
        rows, columns=["Operator", "Runs", "Module", "Line", *(f"{name} (B)" for name in text.EFFECTS), "Why"]
    )


def _cache(report: Report) -> None:
    st.header("Cache", anchor=False)
    rows = [
        (
            each.key,
            text.PHASES[each.phase],
            each.hits,
            each.replays,
            each.captures,
            each.graphs,
            text.size(each.pool_bytes),
        )
        for each in report.entries
    ]
    show(
        table(("Key", "State", "Hits", "Replays", "Captures", "Graphs", "Pool"), rows),
        faint(f"In all: hits {report.hits:,}, misses {report.misses:,}, evictions {report.evictions:,}."),
    )


def _mark_unsafe(run: Run, config: Config, plans: list[Plan]) -> None:
    st.header("Mark operators unsafe", anchor=False)
    seen = {op.family for plan in plans for op in plan.trace.ops if op.kind == "operator"}
    chosen = st.multiselect(
        "These run eagerly, between regions. The choice is part of the new run's config.",
        sorted(seen | set(config.unsafe)),
        config.unsafe,
        key=f"unsafe-{run.id}",
    )
    config = config.model_copy(update={"unsafe": tuple(chosen)})
    with st.container(horizontal=True, vertical_alignment="center"):
        again = st.button("Run again", key="run-again", type="primary", disabled=lab().read_only)
        with st.popover("Save the config", icon=":material/save:"):
            save_form(config, f"{PurePath(config.experiment).stem}-regions")
        links.to_run(run.id, "Open the run")
    with reported():
        if again:
            _open(
                start_once(
                    config, lambda: [lab().jobs.plan(config)] if lab().jobs.gpu_problem() else lab().jobs.submit(config)
                )
            )


def _open(run_id: str) -> None:
    st.query_params["run"] = run_id
    st.rerun()
