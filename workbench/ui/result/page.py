"""One run: live while it goes, and then its verdict, findings, timeline, checks and times."""

import streamlit as st

from workbench.analysis.summary import analyse
from workbench.records.events import Stage
from workbench.records.run import Run
from workbench.ui.exchange.files import export_menu
from workbench.ui.exchange.share import share_menu
from workbench.ui.launch.again import again_menu
from workbench.ui.result import verdict
from workbench.ui.result.before_after import show_before_and_after
from workbench.ui.result.breakdown import show_breakdown
from workbench.ui.result.calibration import show_calibration
from workbench.ui.result.details import show_details
from workbench.ui.result.sweep import show_sweep
from workbench.ui.result.timings import show_timings
from workbench.ui.shell import links, words
from workbench.ui.shell.markup import faint, pill, show, tag
from workbench.ui.shell.session import lab, read, reported
from workbench.ui.timeline.chart import show_timeline

_REFRESH_S = 0.4
_UNTRACED = "This run traces no GPU work. Its times will appear here when it ends."


def show_run(run_id: str) -> None:
    run = lab().runs.get(run_id)
    _heading(run)
    if run.finished:
        _finished(run)
    else:
        show_sweep(run)
        _live(run.id)


def _heading(run: Run) -> None:
    facts = words.provenance(run), words.settings(run), f"run\N{NO-BREAK SPACE}{run.id}"
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        show(
            tag("div", " · ".join(filter(None, (run.name, run.label))), style="name"),
            faint(" · ".join(filter(None, facts))),
        )
        with st.container(horizontal=True, vertical_alignment="center", width="content", gap="xsmall", wrap=False):
            _actions(run)


def _actions(run: Run) -> None:
    if run.finished and run.config and run.config.graph == "regions":
        st.page_link(links.REGIONS, icon=":material/view_week:", query_params={"run": run.id})
    if run.finished and run.kind != "calibration" and run.summary.timings:
        links.to_comparison([run.id])
    if run.finished and run.config:
        again_menu(run)
    share_menu(run.id, finished=run.finished)
    if run.finished:
        export_menu([run.id], timeline=not read(run.id)[1].empty)


@st.fragment(run_every=_REFRESH_S)
def _live(run_id: str) -> None:
    with reported():
        run = lab().runs.get(run_id)
        if run.finished:
            st.rerun()
        recording, timeline = read(run_id)
        _progress(run, [stage.name for stage in recording.all(Stage)])
        if run.kind == "calibration":
            show_calibration(recording)
        elif timeline.empty:
            traced = run.config is None or run.config.needs_gpu
            st.info("The timeline will fill in here from the first traced launch." if traced else _UNTRACED)
        else:
            show_timeline(timeline, run_id)
            # Below the timeline, so that it does not move under the pointer when one arrives.
            verdict.show_findings(analyse(recording).findings)


def _progress(run: Run, stages: list[str]) -> None:
    waiting = "Waiting for earlier runs" if run.status == "queued" else run.stage or "Starting"
    *done, current = stages or [waiting]
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        show(tag("div", *(pill(f"✓ {name}", "plain") for name in done), pill(f"{current}…", "info"), style="stages"))
        cancelled = st.button("Cancel", key="cancel", icon=":material/stop:", disabled=lab().read_only)
    if cancelled:
        for point in lab().runs.find(sweep=run.sweep) if run.sweep else [run]:
            lab().runs.cancel(point.id)


def _finished(run: Run) -> None:
    summary = run.summary
    verdict.show_verdict(run)
    show_before_and_after(run)
    verdict.show_findings(summary.findings)
    verdict.show_limits(summary.limits if run.status == "done" and run.kind != "calibration" else ())
    show_sweep(run)
    with st.spinner("Reading the recording"):
        recording, timeline = read(run.id)
    if not timeline.empty:
        st.header("Timeline", anchor=False)
        _timeline(run.id)
    elif run.status == "done" and run.config and run.config.needs_gpu:
        st.caption(
            "There is no timeline, since no GPU work was traced. Capture a graph, or time with `cupti`, to get one."
        )
    if summary.checks:
        st.header("Checks", anchor=False)
        verdict.show_checks(summary.checks)
    if summary.timings:
        st.header("Times", anchor=False)
        show_timings({"": run})
        show_breakdown(recording, summary)
    elif run.config and not run.config.methods and summary.verdict:
        st.caption("This run was not timed. To see whether the graph is faster, run it again with a timing method.")
    if run.kind == "calibration":
        show_calibration(recording)
    st.header("Details", anchor=False)
    show_details(run, recording)


@st.fragment
def _timeline(run_id: str) -> None:
    """A fragment, so that a zoom redraws nothing else."""
    with reported():
        show_timeline(read(run_id)[1], run_id)
