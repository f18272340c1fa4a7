"""The verdict, the findings behind it, the checks, and what the run cannot show."""

from collections.abc import Sequence

from workbench.analysis.catalogue import CATALOGUE
from workbench.records.run import Run
from workbench.records.summary import Check, Finding, Severity
from workbench.views import words
from workbench.views.blocks import Beside, Block, Bullets, Card, Cell, Excerpt, Section, Table, Tag, Text, Tone
from workbench.views.subject import Subject

_TONES: dict[Severity, Tone] = {"error": "bad", "warning": "caution", "note": "info"}
_RESULTS = {True: Tag("✓ pass", "good"), False: Tag("✕ fail", "bad"), None: Tag("not run", "plain")}
_NEXT_STEPS = {
    "failed": "Correct the cause and run it again. `workbench show {id} --log` has what the process printed.",
    "cancelled": "Run it again for a verdict.",
    "interrupted": "Run it again for a verdict.",
}


def verdict(run: Run) -> list[Block]:
    """A run that ended early leads with that, and then gives a verdict only if it had reached one."""
    word, tone = words.outcome(run)
    status = run.summary.exit_status
    ending = [] if status is None else [Text(f"The program ended with {_status(status)}.", faint=True)]
    if run.status == "done":
        return [Card(tone, word, text=run.summary.headline, body=ending, headline=True)]
    cause, _, rest = words.sentence(run).strip().partition("\n")
    advice = [Text(text.format(id=run.id), faint=True) for text in [_NEXT_STEPS.get(run.status)] if text]
    body = [*([Text(rest)] if rest else []), *ending, *advice]
    cards: list[Block] = [Card(tone, word, text=cause, body=body, headline=True)]
    if (reached := run.summary.verdict) and reached != "inconclusive":
        cards.append(Card(words.VERDICT_TONES[reached], reached, text=run.summary.headline))
    return cards


def _status(status: int) -> str:
    return f"exit status {status}" if status >= 0 else f"signal {-status}"


def findings(subject: Subject) -> Section:
    return Section("findings", "", finding_cards(subject.run.summary.findings))


def finding_cards(found: Sequence[Finding]) -> list[Block]:
    """The first in full, since causes come before their symptoms. Each kind's cause is given once."""
    cards: list[Block] = []
    for index, finding in enumerate(found):
        entry = CATALOGUE.get(finding.code)
        cause = [entry.cause] if entry and all(other.code != finding.code for other in found[:index]) else []
        body = [*where_and_fix(finding), Bullets([*cause, *finding.evidence])]
        title = f"{entry.title}." if entry else ""
        cards.append(Card(_TONES[finding.severity], finding.code, title, finding.message, body, folded=index > 0))
    return cards


def where_and_fix(finding: Finding) -> list[Block]:
    about = finding.severity.capitalize() + f" at {finding.file}:{finding.line}" * bool(finding.file)
    about += f", in graph {finding.graph}" * bool(finding.graph)
    return [Text(about, faint=True), Excerpt(finding.excerpt, [finding.line]), Text(finding.fix, lead="Fix:")]


def limits(subject: Subject) -> Section:
    run = subject.run
    is_whole = run.status == "done" or run.summary.exit_status is not None
    known = run.summary.limits if is_whole and run.kind != "calibration" else []
    card = Card("plain", title="What this run cannot show", body=list(map(Text, known)))
    return Section("limits", "", [card] if known else [])


def checks(subject: Subject) -> Section:
    run = subject.run
    ran = run.summary.checks if run.status == "done" or run.summary.findings else []
    groups = (
        (True, "The workbench's checks.", "These decide the verdict."),
        (False, "Simpler checks, for comparison.", "These never decide it: they miss faults and fail sound graphs."),
    )
    columns: list[list[Block]] = [
        [Text(note, lead=title, faint=True), Table(("", ""), rows)]
        for ours, title, note in groups
        if (rows := [_check_row(check) for check in ran if check.ours == ours])
    ]
    return Section("checks", "Checks", [Beside(columns)] if columns else [])


def _check_row(check: Check) -> tuple[Cell, Cell]:
    return Cell(tags=[_RESULTS[check.passed]]), Cell(check.name, help=check.description)
