"""The verdict, the findings behind it, and the checks."""

from collections.abc import Sequence
from pathlib import PurePath

import streamlit as st

from workbench.analysis.catalogue import CATALOGUE
from workbench.records.run import Run
from workbench.records.summary import Check, Finding, Severity
from workbench.ui.shell import words
from workbench.ui.shell.markup import Html, Tone, faint, notice, pill, quoting, show, table, tag

_TONES: dict[Severity, Tone] = {"error": "bad", "warning": "caution", "note": "caution"}
_RESULTS: dict[bool | None, tuple[str, Tone]] = {True: ("✓ pass", "good"), False: ("✕ fail", "bad")}
_NEXT_STEPS = {
    "failed": "Correct the cause and run it again. The run's log has what the process printed.",
    "cancelled": "Run it again for a verdict.",
    "interrupted": "Run it again for a verdict.",
}


def show_verdict(run: Run) -> None:
    word, tone = words.outcome(run)
    if run.status == "done":
        notice(tone, tag("div", pill(word, tone), run.summary.headline, style="headline"))
        return
    headline = tag("div", pill(word, tone), "This run did not finish.", style="headline")
    notice(
        tone,
        headline,
        tag("div", quoting(run.error), style="prose") if run.error else "",
        faint(_NEXT_STEPS[run.status]),
    )


def show_findings(findings: Sequence[Finding]) -> None:
    """The first in full, since causes come before their symptoms. The others open on a click."""
    for index, finding in enumerate(findings):
        entry = CATALOGUE.get(finding.code)
        title = pill(finding.code, _TONES[finding.severity]), tag("b", f"{entry.title}. " if entry else "")
        heading = *title, finding.message
        why = [entry.cause, *finding.evidence] if entry else finding.evidence
        body = (
            excerpt(finding),
            tag("div", tag("b", "Fix: "), quoting(finding.fix)),
            faint(tag("ul", *(tag("li", line) for line in why))),
        )
        if index == 0:
            notice(_TONES[finding.severity], tag("div", *heading), *body)
        else:
            notice(_TONES[finding.severity], tag("details", tag("summary", *heading), *body))


def excerpt(finding: Finding) -> Html:
    if finding.file is None:
        return tag("span")
    lines = [
        tag("div", tag("span", number, style="number"), text, style="culprit" * (number == finding.line))
        for number, text in finding.excerpt
    ]
    place = faint(f"{PurePath(finding.file).name}, line {finding.line}")
    return tag("div", place, tag("div", *lines, style="excerpt") if lines else "")


def show_checks(checks: Sequence[Check]) -> None:
    groups = (
        (True, "The workbench's checks", "These decide the verdict."),
        (False, "Simpler defences, for comparison", "These never decide it: they miss faults and fail sound graphs."),
    )
    for column, (ours, title, note) in zip(st.columns(2, gap="large"), groups, strict=True):
        if rows := [_check_row(check) for check in checks if check.ours == ours]:
            with column:
                show(tag("b", title), faint(note), table((), rows))


def _check_row(check: Check) -> tuple[Html, Html]:
    return pill(*_RESULTS.get(check.passed, ("not run", "plain"))), tag("div", check.name, faint(check.description))


def show_limits(limits: Sequence[str]) -> None:
    if limits:
        notice("plain", tag("b", "What this run cannot show"), *(tag("div", quoting(limit)) for limit in limits))
