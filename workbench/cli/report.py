"""Runs as Rich text and tables. Every string goes through `plain`, so none is read as markup."""

import shlex
from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from workbench.analysis.comparison import Reading, main_mode, readings
from workbench.analysis.methods import speed_up_notes
from workbench.analysis.timings import EAGER
from workbench.analysis.words import microseconds
from workbench.records.run import Run
from workbench.records.summary import Check, Finding, Launches
from workbench.records.text import printable

_COLOURS = {
    **dict.fromkeys(("sound", "no-fault-seen", "pass"), "green"),
    **dict.fromkeys(("unsound", "uncapturable", "error", "failed", "FAIL"), "red"),
    **dict.fromkeys(("inconclusive", "warning", "cancelled", "interrupted"), "yellow"),
    "note": "cyan",
}


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


def table(*headings: str, right: Sequence[str] = ()) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        result.add_column(plain(heading), justify="right" if heading in right else "left", overflow="fold")
    return result


def ending(run: Run) -> str:
    return f"Error: {run.error}" if run.bad_input else f"Run {run.id} {run.status}: {run.error}"


def run_report(run: Run, *, recorded: bool = False) -> Iterator[RenderableType]:
    summary = run.summary
    yield from _verdict(run)
    if run.bad_input:
        return
    yield plain(_about(run, recorded), "dim")
    sections = [*map(_finding, summary.findings)]
    if summary.checks and (run.status == "done" or summary.findings):
        sections.append(_checks(summary.checks))
    if summary.launches.replays or summary.launches.dropped:
        sections.append(_launches(summary.launches))
    if summary.timings:
        rows = readings([run])
        caveats = speed_up_notes([row.timing for row in rows if row.speedup])
        sections.append(Group(_timings(rows), *(plain(caveat, "dim") for caveat in caveats)))
    if notes := [*summary.limits, *([f"Notes: {run.notes}"] if run.notes else [])]:
        sections.append(Group(*(plain(f"· {note}", "dim") for note in notes)))
    for section in sections:
        yield from ("", section)


def sweep_report(runs: Sequence[Run], swept: Sequence[str]) -> Iterator[RenderableType]:
    times = ("Eager", "Graph", "Speed-up")
    points = table("Id", *swept, "Result", "Method", *times, right=times)
    for run in runs:
        values = [plain(run.config.params[name] if run.config else "") for name in swept]
        points.add_row(plain(run.id), *values, _result(run), *_main_times(run))
    yield points
    for run in runs:
        if run.exit_code:
            yield plain(ending(run) if run.error else f"{run.id}: {run.summary.headline}")
    yield plain("`workbench show ID` gives a point in full.", "dim")


def run_table(runs: Sequence[Run]) -> Table:
    result = table("Id", "When", "Name", "Settings", "Result", "Findings", "Label")
    result.columns[0].no_wrap = True
    for run in runs:
        first, *others = dict.fromkeys(finding.code for finding in run.summary.findings) or [""]
        codes = plain(first + f" +{len(others)}" * bool(others))
        about = plain(run.name), plain(_settings(run).removeprefix("graph=capture").strip())
        result.add_row(plain(run.id), _when(run), *about, _result(run), codes, plain(run.label))
    return result


def _word(word: str, weight: str = "") -> Text:
    return plain(word, f"{weight} {_COLOURS.get(word, '')}".strip())


def _result(run: Run) -> Text:
    return _word(run.summary.verdict or "no graph" if run.status == "done" else run.status)


def _when(run: Run) -> str:
    return f"{run.created_at.astimezone():%Y-%m-%d %H:%M %Z}"


def _verdict(run: Run) -> Iterator[Text]:
    """A run that ended early leads with that, and then gives a verdict only if it had reached one."""
    if run.bad_input:
        yield plain(ending(run))
    elif run.status != "done":
        yield Text.assemble(_word(run.status, "bold"), ": ", plain(run.error or run.stage))
    if run.status == "done" or run.summary.verdict not in (None, "inconclusive"):
        lead = [_word(run.summary.verdict, "bold"), plain(": ")] if run.summary.verdict else []
        yield Text.assemble(*lead, plain(run.summary.headline, "bold"))


def _settings(run: Run) -> str:
    values = {"graph": run.config.graph, **run.config.params} if run.config else {}
    return " ".join(f"{k}={str(v).lower() if isinstance(v, bool) else v}" for k, v in values.items())


def _about(run: Run, recorded: bool) -> str:
    what = f"{shlex.join(run.command) or run.name} {_settings(run)}".strip()
    when = "imported " * (run.kind == "import") + _when(run)
    parts = [f"{'Recorded run' if recorded else 'Run'} {run.id}", what, run.label, run.environment.gpu, when]
    log = f"\nIts log: workbench show {run.id} --log" if run.status == "failed" else ""
    return " · ".join(filter(None, parts)) + log


def _finding(finding: Finding) -> RenderableType:
    place = f"  {finding.file}:{finding.line}" if finding.file else ""
    graph = f"  (graph {finding.graph})" if finding.graph else ""
    body = [plain(finding.message)]
    for number, line in finding.excerpt:
        here = number == finding.line
        body.append(plain(f"{'>' if here else ' '} {number:4} | {line}", "bold" if here else "dim"))
    body += [plain(f"· {fact}") for fact in finding.evidence]
    body.append(Text.assemble(("Fix: ", "bold"), plain(finding.fix)))
    title = Text.assemble(_word(finding.severity, "bold"), " ", plain(finding.code, "bold"), plain(place + graph))
    return Group(title, Padding(Group(*body), (0, 0, 0, 2), expand=False))


def _checks(checks: Sequence[Check]) -> Table:
    result = table("Check", "Result", "Decides the verdict")
    for check in checks:
        outcome = "not run" if check.passed is None else "pass" if check.passed else "FAIL"
        result.add_row(plain(check.name), _word(outcome), "yes" if check.ours else "no")
    return result


def _launches(launches: Launches) -> Text:
    counts = {
        "replays": launches.replays,
        "in the graph": launches.in_graph,
        "prologue": launches.prologue,
        "dropped": launches.dropped,
    }
    return plain("Launches: " + ", ".join(f"{k} {'unknown' if n is None else f'{n:,}'}" for k, n in counts.items()))


def _timings(rows: Sequence[Reading]) -> Table:
    numbers = ("Median", "Middle half", "Samples", "÷ CUPTI", "Speed-up")
    result = table("Mode", "Method", *numbers, right=numbers)
    for row in rows:
        timing = row.timing
        result.add_row(
            plain(timing.mode),
            plain(timing.method),
            microseconds(timing.median_us),
            f"{microseconds(timing.p25_us).removesuffix(' µs')}–{microseconds(timing.p75_us)}",
            f"{timing.count:,}",
            f"{row.event_to_cupti:.2f}" if row.event_to_cupti and timing.method == "event" else "",
            _speedup(row),
            style=None if timing.trusted else "dim",
        )
    return result


def _speedup(row: Reading) -> Text:
    return plain("untrusted", "red") if not row.timing.trusted else plain(f"{row.speedup:.2f}×" if row.speedup else "")


def _main_times(run: Run) -> list[Text]:
    """By the first method that gave a time."""
    rows = {(row.timing.mode, row.timing.method): row for row in readings([run])}
    for mode, method in rows:
        if mode == main_mode(run):
            eager, main = rows.get((EAGER, method)), rows[mode, method]
            times = [eager, None if mode == EAGER else main]
            cells = [plain(microseconds(row.timing.median_us) if row else "") for row in times]
            return [plain(method), *cells, _speedup(main)]
    return []
