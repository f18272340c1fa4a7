"""Making a demo from chosen runs, or from a copy of another."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import streamlit as st

from workbench.formats.rendering.markup import faint
from workbench.lab.drafts import draft_steps
from workbench.records.demo import MAX_STEPS, MAX_TEXT, MAX_TITLE, VIEWS, Demo, Step
from workbench.records.errors import BadInput, ReadOnly
from workbench.ui.shell import drafts, links
from workbench.ui.shell.markup import show
from workbench.ui.shell.pickers import offered_runs
from workbench.ui.shell.session import lab, reported
from workbench.views import words


@dataclass(frozen=True)
class _Draft:
    """Widgets are keyed by a step's number here and not by its place, so that they move with it."""

    title: str
    text: str
    steps: dict[int, Step]  # with those that were removed
    order: tuple[int, ...]
    run_ids: tuple[str, ...]
    removed: tuple[tuple[int, int], ...] = ()  # the number and place of each, the latest last
    key: str = field(default_factory=lambda: secrets.token_hex(4))

    @classmethod
    def of(cls, demo: Demo) -> "_Draft":
        return cls(demo.title, demo.text, dict(enumerate(demo.steps)), tuple(range(len(demo.steps))), (*demo.run_ids,))

    def with_step(self) -> "_Draft":
        blank = {len(self.steps): Step(view="timeline", run=self.run_ids[-1])}
        return replace(self, steps=self.steps | blank, order=(*self.order, *blank))

    def with_run(self, run_id: str) -> "_Draft":
        return replace(self, run_ids=tuple(dict.fromkeys((*self.run_ids, run_id))))

    def moved(self, number: int, to: int) -> "_Draft":
        others = [each for each in self.order if each != number]
        return replace(self, order=(*others[:to], number, *others[to:]))

    def without(self, number: int) -> "_Draft":
        if number not in self.order or len(self.order) == 1:  # pressed again before the page had changed
            return self
        order = tuple(each for each in self.order if each != number)
        return replace(self, order=order, removed=(*self.removed, (number, self.order.index(number))))

    def restored(self) -> "_Draft":
        return replace(self.moved(*self.removed[-1]), removed=self.removed[:-1]) if self.removed else self


def pick_runs() -> None:
    runs = offered_runs("demo-runs", map(lab().runs.get, st.session_state.get("demo-runs", ())), finished=True)
    chosen = st.multiselect("Runs to show", runs, format_func=runs.__getitem__, key="demo-runs")
    links.to_demo_maker(chosen, "Make a demo of them")


def make_from_runs(run_ids: Sequence[str]) -> None:
    def first_draft() -> Demo:
        runs = [lab().runs.get(run_id) for run_id in dict.fromkeys(run_ids)]
        return Demo(title=runs[0].name[:MAX_TITLE], steps=draft_steps(runs))

    _edit(f"demo of {' '.join(run_ids)}", first_draft)


def make_from_copy(demo_id: str) -> None:
    _edit(f"copy of {demo_id}", lambda: lab().demos.get(demo_id))


def _edit(name: str, first_draft: Callable[[], Demo]) -> None:
    if lab().read_only:
        raise ReadOnly
    if name not in st.session_state:
        st.session_state[name] = drafts.kept(name) or _Draft.of(first_draft())
    draft: _Draft = st.session_state[name]
    # Numbered, since runs of one experiment differ only where a narrow box cuts their names off.
    runs = {run_id: f"{n}: {_line(run_id)}" for n, run_id in enumerate(draft.run_ids, 1)}
    show(*(faint(f"Run {line}") for line in runs.values()))
    _take_in_a_run(name, draft)
    title = st.text_input("Title", draft.title, MAX_TITLE, f"demo-title-{draft.key}", live=True)
    text = st.text_area("What it is about", draft.text, 68, MAX_TEXT, f"demo-text-{draft.key}")
    steps = {number: _edit_step(name, draft, number, runs) for number in draft.order}
    st.session_state[name] = draft = replace(draft, title=title, text=text, steps=draft.steps | steps)
    drafts.keep(name, draft)
    with st.container(horizontal=True):
        full = len(steps) >= MAX_STEPS
        _button(name, "Add a step", "demo-add", _Draft.with_step, icon=":material/add:", disabled=full)
        if draft.removed:
            _button(
                name, "Put the removed step back", "demo-undo", _Draft.restored, icon=":material/undo:", disabled=full
            )
        saved = st.button("Save and play", "demo-save", type="primary", icon=":material/slideshow:")
    if saved:
        with reported():
            demo_id = lab().demos.save(_finished(draft))
            drafts.keep(name, None)
            del st.session_state[name]
            st.switch_page(links.DEMOS, query_params={"demo": demo_id})


def _line(run_id: str) -> str:
    """A run may be deleted while it is in a draft, which must still open."""
    try:
        return words.one_line(lab().runs.get(run_id))
    except BadInput:
        return f"{run_id}, which was deleted"


def _take_in_a_run(name: str, draft: _Draft) -> None:
    key = f"demo-another-{draft.key}"
    others = {run_id: line for run_id, line in offered_runs(key, finished=True).items() if run_id not in draft.run_ids}

    def chosen() -> None:
        """A browser that is behind sends its choice again. That is no longer an option, and arrives as its label."""
        run_id, st.session_state[key] = st.session_state[key], None
        if run_id in others:
            st.session_state[name] = st.session_state[name].with_run(run_id)

    hint = "Choose one, and any step can show it"
    st.selectbox("Add another run", others, None, others.__getitem__, key, on_change=chosen, placeholder=hint)


def _finished(draft: _Draft) -> Demo:
    if not draft.title.strip():
        raise BadInput("Give the demo a title.")
    steps = (draft.steps[number] for number in draft.order)
    trimmed = [msgspec.structs.replace(step, title=step.title.strip(), text=step.text.strip()) for step in steps]
    for place, step in enumerate(trimmed, 1):
        if step.baseline == step.run:
            raise BadInput(f"Step {place} compares a run with itself. Add another run, or choose another view.")
    return Demo(title=draft.title.strip(), text=draft.text.strip(), steps=trimmed)


def _button(name: str, label: str, key: str, change: Callable[[_Draft], _Draft], **style: Any) -> None:
    def pressed() -> None:
        if name in st.session_state:
            st.session_state[name] = change(st.session_state[name])

    st.button(label, key, on_click=pressed, **style)


def _edit_step(name: str, draft: _Draft, number: int, runs: dict[str, str]) -> Step:
    step, place, key = draft.steps[number], draft.order.index(number), f"{draft.key}-{number}"

    def pick(label: str, among: list[str], run_id: object) -> str:
        index = among.index(run_id) if isinstance(run_id, str) and run_id in among else 0
        return st.selectbox(label, among, index, runs.__getitem__, f"step-{label}-{key}")

    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="bottom"):
            title = st.text_input(f"Step {place + 1}", step.title, MAX_TITLE, f"step-title-{key}", live=True)
            view = st.selectbox("View", VIEWS, VIEWS.index(step.view), key=f"step-view-{key}", width=130)
            run = pick("Run", list(runs), step.run)
            others = [each for each in runs if each != run]
            baseline = None if view != "compare" else pick("Baseline", others, step.baseline) if others else run
            last, alone = place == len(draft.order) - 1, len(draft.order) == 1
            _button(name, "Up", f"step-up-{key}", lambda now: now.moved(number, place - 1), disabled=place == 0)
            _button(name, "Down", f"step-down-{key}", lambda now: now.moved(number, place + 1), disabled=last)
            _button(name, "Remove", f"step-remove-{key}", lambda now: now.without(number), disabled=alone)
        if baseline == run:
            st.caption("A comparison needs a second run. Add another above.")
        text = st.text_area("What to look at", step.text, 68, MAX_TEXT, f"step-text-{key}")
    return Step(title=title, view=view, run=run, baseline=baseline, text=text)
