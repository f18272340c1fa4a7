"""A demo, one step at a time. The address holds the step, so each has a link."""

import functools
import re

import streamlit as st

from workbench.formats.rendering.markup import faint, pill, tag
from workbench.records.demo import Step
from workbench.ui.exchange.share import show_link
from workbench.ui.history.compare import show_comparison
from workbench.ui.result.page import live_timeline
from workbench.ui.shell import links
from workbench.ui.shell.blocks import show_blocks
from workbench.ui.shell.markup import notice, paragraphs, show
from workbench.ui.shell.session import lab, read, view_of
from workbench.views import words
from workbench.views.details import source


def play(demo_id: str) -> None:
    demo = lab().demos.get(demo_id)
    asked = st.query_params.get("step", "1")
    number = min(max(int(asked), 1), len(demo.steps)) if re.fullmatch("[0-9]{1,6}", asked) else 1
    step = demo.steps[number - 1]
    with st.container(horizontal=True, vertical_alignment="center"):
        show(tag("div", demo.title, style="name"))
        _actions(demo_id, number)
    _stepper(number, len(demo.steps))
    if asked != str(number):
        notice("caution", f"This demo has no step {asked!r}, so here is step {number}.")
    _later_version(demo_id, demo.title)
    notice("info", tag("div", step.title or f"Step {number}", style="headline"), *paragraphs(step.text))
    _view(step)


def _later_version(demo_id: str, title: str) -> None:
    newest = next((key for key, demo in lab().demos.all().items() if demo.title == title), demo_id)
    if newest != demo_id:
        st.page_link(
            links.DEMOS,
            label="There is a later version of this demo",
            icon=":material/update:",
            query_params={"demo": newest},
        )


def _actions(demo_id: str, number: int) -> None:
    demos = lab().demos
    with st.popover("Link", icon=":material/link:"):
        show_link({"demo": demo_id, "step": str(number)}, "demos")
    st.download_button(
        "Export",
        functools.partial(lab().exchange.export_demo, demo_id),
        f"{demo_id}.wbz",
        "application/zip",
        icon=":material/download:",
        help="One file with the demo and its runs, source code included. The Import page opens it, with no GPU.",
        on_click="ignore",
        key="demo-export",
    )
    if lab().read_only:
        return
    st.page_link(links.DEMOS, label="Edit a copy", icon=":material/edit:", query_params={"copy": demo_id})
    if not demos.is_shipped(demo_id):
        with st.popover("Delete", icon=":material/delete:"):
            st.markdown("Its link will stop working. Its runs stay. This cannot be undone.")
            if st.button("Delete for good", key="demo-delete"):
                demos.delete(demo_id)
                st.switch_page(links.DEMOS)


def _stepper(number: int, count: int) -> None:
    def button(label: str, to: int, key: str, *, primary: bool = False) -> None:
        outside = not 1 <= to <= count
        st.button(label, key, on_click=_go, args=(to,), type="primary" if primary else "secondary", disabled=outside)

    with st.container(horizontal=True, vertical_alignment="center"):
        st.page_link(links.DEMOS, label="All demos", icon=":material/arrow_back:", query_params={})
        button("Back", number - 1, "demo-back")
        button("Next", number + 1, "demo-next", primary=True)
        st.progress(number / count, f"Step {number} of {count}", width=260)


def _go(number: int) -> None:
    st.query_params["step"] = str(number)


def _view(step: Step) -> None:
    runs = [lab().runs.get(run_id) for run_id in step.run_ids]
    if step.view == "compare":
        return show_comparison(runs)
    run = runs[0]
    with st.container(horizontal=True, vertical_alignment="center"):
        show(
            tag("div", pill(*words.outcome(run)), tag("b", run.name), f" · {run.label}" * bool(run.label)),
            faint(words.facts(run)),
        )
        links.to_run(run.id, "Open the whole run")
    view, key = view_of(run), f"{run.id}-{step.view}"
    if step.view == "verdict":
        show_blocks([*view.lead, *view.blocks_of("findings")], key)
    elif step.view == "source":
        show_blocks(source(lab().runs.subject(run, read(run.id)[0])), key)
    elif blocks := view.blocks_of(step.view):
        show_blocks(blocks, key, live_timeline)
    else:
        st.caption(f"This run has no {step.view}.")
