"""The fault gallery: twins side by side, and which defence catches which fault."""

from collections.abc import Mapping, Sequence

import streamlit as st

from workbench.analysis.catalogue import CATALOGUE
from workbench.analysis.gallery import OURS, Line, Twins
from workbench.records.run import Run
from workbench.ui.result import verdict
from workbench.ui.shell import links, words
from workbench.ui.shell.markup import Html, Tone, faint, pill, show, table, tag


def pick_fault(gallery: Mapping[str, Twins]) -> Twins:
    linked = st.query_params.get("fault")
    st.session_state["fault"] = linked if linked in gallery else next(iter(gallery))
    labels = {name: f"{_codes(twins)}: {twins.description.splitlines()[0]}" for name, twins in gallery.items()}
    name = st.selectbox(
        "Fault",
        labels,
        format_func=labels.__getitem__,
        key="fault",
        on_change=lambda: st.query_params.update(fault=st.session_state["fault"]),
    )
    return gallery[name]


def show_twins(twins: Twins) -> None:
    show(tag("p", " ".join(twins.description.partition("\n\n")[2].split())), faint(words.provenance(twins.broken)))
    sides = (("Broken", twins.broken, "bad"), ("Repaired", twins.repaired, "good"))
    for column, (title, run, tone), lines in zip(st.columns(2, gap="large"), sides, twins.steps, strict=True):
        with column:
            _twin(title, run, tone, lines)  # type: ignore[arg-type]
    verdict.show_findings(twins.broken.summary.findings)


def _twin(title: str, run: Run, tone: Tone, lines: Sequence[Line]) -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        show(tag("div", tag("b", title, " "), pill(*words.outcome(run))))
        links.to_run(run.id, "Timeline and checks")
    rows = (tag("div", tag("span", n, style="number"), text, style="culprit" * differs) for n, text, differs in lines)
    show(tag("div", *rows, style=f"excerpt {tone}"))


def show_defences(gallery: Mapping[str, Twins]) -> None:
    """Of the faults that make a graph wrong. Those that only make it slow are no gate's business."""
    wrong = {name: twins.alarms for name, twins in gallery.items() if twins.broken.summary.verdict != "sound"}
    defences = sorted(
        dict.fromkeys(name for alarms in wrong.values() for name in alarms), key=lambda name: name != OURS
    )
    rows = [
        [
            tag("div", tag("b", _codes(gallery[name])), faint(name)),
            *(_cell(*alarms.get(d, (None, None))) for d in defences),
        ]
        for name, alarms in wrong.items()
    ]
    caught = (sum(alarms.get(d) in ((True, False), (True, None)) for alarms in wrong.values()) for d in defences)
    show(
        table(["Fault", *defences], [*rows, [tag("b", "Caught"), *(tag("b", f"{n} of {len(wrong)}") for n in caught)]])
    )
    st.caption("A defence catches a fault if it fails the broken twin and passes the repaired one.")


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
