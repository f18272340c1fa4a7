"""The fault gallery: twins side by side, and which check catches which fault."""

from collections.abc import Mapping, Sequence

import streamlit as st

from workbench.analysis.catalogue import CATALOGUE
from workbench.analysis.gallery import OURS, Line, Twins
from workbench.catalogue.text import suggestion
from workbench.formats.rendering.html import HtmlRenderer
from workbench.formats.rendering.markup import Html, faint, pill, table, tag
from workbench.records.run import Run
from workbench.ui.shell import links
from workbench.ui.shell.blocks import show_blocks
from workbench.ui.shell.markup import notice, paragraphs, show
from workbench.ui.shell.pickers import linked_choice
from workbench.views import words
from workbench.views.blocks import Excerpt, Tone
from workbench.views.verdict import finding_cards


def pick_fault(gallery: Mapping[str, Twins]) -> Twins | None:
    name = st.query_params.get("fault") or next(iter(gallery))
    labels = {name: f"{_codes(twins)}: {twins.description.splitlines()[0]}" for name, twins in gallery.items()}
    linked_choice("Fault", labels, "fault", name if name in gallery else None)
    if name not in gallery:
        notice("bad", f"There is no fault {name!r}. {suggestion(name, gallery)}")
    return gallery.get(name)


def show_twins(twins: Twins) -> None:
    show(*paragraphs(twins.description.partition("\n\n")[2]), faint(words.provenance(twins.broken)))
    sides = (("Broken", twins.broken, "bad"), ("Repaired", twins.repaired, "good"))
    for column, (title, run, tone), lines in zip(st.columns(2, gap="large"), sides, twins.steps, strict=True):
        with column:
            _twin(title, run, tone, lines)  # type: ignore[arg-type]
    show_blocks(finding_cards(twins.broken.summary.findings), "fault")


def _twin(title: str, run: Run, tone: Tone, lines: Sequence[Line]) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        show(tag("div", tag("b", title, " "), pill(*words.outcome(run))))
        links.to_run(run.id, "Timeline and checks")
    excerpt = Excerpt([line[:2] for line in lines], [number for number, _, differs in lines if differs])
    show(tag("div", HtmlRenderer().block(excerpt), style=tone))


def show_checks(gallery: Mapping[str, Twins]) -> None:
    """Of the faults that make a graph wrong. Those that only make it slow are no gate's business."""
    wrong = {name: twins.alarms for name, twins in gallery.items() if twins.broken.summary.verdict != "sound"}
    checks = sorted(dict.fromkeys(name for alarms in wrong.values() for name in alarms), key=lambda name: name != OURS)
    rows = [
        [
            tag("div", tag("b", _codes(gallery[name])), faint(name)),
            *(_cell(*alarms.get(d, (None, None))) for d in checks),
        ]
        for name, alarms in wrong.items()
    ]
    caught = (sum(alarms.get(d) in ((True, False), (True, None)) for alarms in wrong.values()) for d in checks)
    show(table(["Fault", *checks], [*rows, [tag("b", "Caught"), *(tag("b", f"{n} of {len(wrong)}") for n in caught)]]))
    st.caption("A check catches a fault if it fails the broken twin and passes the repaired one.")


def _cell(broken: bool | None, repaired: bool | None) -> Html:
    if repaired:
        return pill("false alarm", "caution")
    return (
        faint("no graph to test") if broken is None else pill("✓ caught", "good") if broken else pill("✕ missed", "bad")
    )


def _codes(twins: Twins) -> str:
    """Its causes or, where none was found, its first symptom."""
    codes = list(dict.fromkeys(finding.code for finding in twins.broken.summary.findings))
    symptoms = list(CATALOGUE)[list(CATALOGUE).index("stale-output") :]
    return ", ".join([code for code in codes if code not in symptoms] or codes[:1])
