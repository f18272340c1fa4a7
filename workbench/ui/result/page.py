"""One run: live while it goes, and then its verdict, findings, timeline, checks and times."""

import streamlit as st

from workbench.analysis.summary import analyse
from workbench.formats.rendering.markup import faint, pill, tag
from workbench.records.events import Stage
from workbench.records.run import Run
from workbench.ui.exchange.files import export_menu
from workbench.ui.exchange.share import share_menu
from workbench.ui.launch.again import again_menu
from workbench.ui.result.before_after import show_before_and_after
from workbench.ui.result.calibration import ask_about_a_kernel
from workbench.ui.result.details import show_details
from workbench.ui.result.steps import chosen_range, show_steps
from workbench.ui.result.sweep import show_sweep
from workbench.ui.shell import links
from workbench.ui.shell.blocks import show_blocks, show_section
from workbench.ui.shell.markup import show
from workbench.ui.shell.session import lab, read, reported, view_of
from workbench.ui.timeline.chart import show_timeline
from workbench.views import words
from workbench.views.blocks import TimelineOf
from workbench.views.calibration import calibration_blocks
from workbench.views.verdict import finding_cards, verdict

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
    shipped = lab().runs.is_recorded(run.id)
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        show(tag("div", words.joined(run.name, run.label), style="name"), faint(words.facts(run, shipped)))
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
            show_blocks(calibration_blocks(recording), "live")
        elif timeline.empty:
            traced = run.config is None or run.config.needs_gpu
            st.info("The timeline will fill in here from the first traced launch." if traced else _UNTRACED)
        else:
            show_timeline(timeline, run_id)
            # Below the timeline, so that it does not move under the pointer when one arrives.
            show_blocks(finding_cards(analyse(recording).findings), "live")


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
    step = chosen_range(run)
    show_blocks(view_of(run, step).lead if step else verdict(run), "verdict")  # at once: the rest needs the recording
    show_before_and_after(run)
    with st.spinner("Reading the recording"):
        view = view_of(run, step)
    show_blocks(view.blocks_of("findings"), "findings")
    show_sweep(run)
    for section in (each for each in view.sections if each.key != "findings"):
        if section.key == "calibration":
            ask_about_a_kernel(run.id)
        if section.key == "details":
            show_details(run, section)
        elif section.key == "steps" and section.title:
            show_steps(run, section, step)
        else:
            show_section(section, run.id, live_timeline)


def live_timeline(block: TimelineOf) -> None:
    _timeline(block.run_id)


@st.fragment
def _timeline(run_id: str) -> None:
    """A fragment, so that a zoom redraws nothing else."""
    with reported():
        show_timeline(read(run_id)[1], run_id)
