"""A trace or a watched run by step: where the time goes, what graphs would gain, and what to do next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from workbench.analysis.steps.advice import next_steps
from workbench.analysis.steps.blockers import Blocker, blockers
from workbench.analysis.steps.estimate import estimate
from workbench.analysis.steps.gaps import Cause
from workbench.analysis.steps.measuring import Kind
from workbench.analysis.steps.places import Places
from workbench.analysis.steps.profile import Profile
from workbench.analysis.steps.ranking import By, Row, line_of, rankings
from workbench.analysis.steps.wording import CAUSES, duration, found_sentence, gain_sentence, name_of
from workbench.analysis.words import listing
from workbench.views.blocks import (
    Beside,
    Block,
    Bullets,
    Card,
    Cell,
    Chart,
    Fold,
    Section,
    Table,
    Tag,
    Text,
    count_cell,
)
from workbench.views.subject import Subject

IN_GRAPHS, OUTSIDE, BETWEEN, ESTIMATE = "In graphs", "Outside graphs", "Other GPU work", "Estimate"
IDLE = {
    Cause.LAUNCHING: "Idle: launching",
    Cause.READ_BACK: "Idle: read-back or sync",
    Cause.COPY: "Idle: copy",
    Cause.OTHER_STREAM: "Idle: other stream or rank",
    Cause.OTHER_CODE: "Idle: other code",
    Cause.DISPATCH: "Idle: between kernels",
    Cause.UNRECORDED: "No record, in replays",
}
_BRIEF, _ROWS_SHOWN, _MOST_ROWS, _MOST_BARS = 3, 6, 30, 16
_METHOD = (
    "The estimate is the kernels' own time, 0.4 µs for each, and one launch. Profiling slows the host up to "
    "threefold, so the gain is a range."
)
_ONLY_CAPTURES = (
    "This profile holds captures and no replay, so it has no steps. Import it together with a profile of the replays, "
    "whose kernels then get their operators and lines."
)
_WITH_CAPTURES = "These times include set-up and capturing, so no gain is estimated. Record at least three replays."
_UNTRUSTED = "The graph is unsound, so these times lack the work that it dropped, and no gain is estimated."


@dataclass(frozen=True)
class StepShares:
    bars: dict[str, dict[str, float]]  # each part's microseconds, by the bar's name
    whole: bool = False


def steps(subject: Subject) -> Section:
    if not (profile := subject.profile) or subject.run.summary.verdict == "uncapturable":
        return Section("steps", "", [])
    if not profile.has_steps and profile.main.work.captures and not profile.main.work.graphed.any():
        return Section("steps", "", [Text(_ONLY_CAPTURES)] if subject.run.kind == "import" else [])
    kind, links, trusted = profile.main, _Links(subject), subject.run.summary.verdict != "unsound"
    blocking, (gaps, outside, inside) = blockers(kind), rankings(kind)
    advice = _gain(profile, blocking) if trusted else Card("bad", "untrusted", text=_UNTRUSTED)
    if trusted and not profile.has_steps and kind.work.captures:
        advice, blocking = Card("plain", text=_WITH_CAPTURES), []
    blocks = [
        Text(found_sentence(profile, kind), faint=True),
        *([Chart(_chart(profile))] if trusted else []),
        Beside([[_shares(kind, links)], [advice]]),
        *_ranks(profile, links),
        *_kinds(profile, links),
        *_blockers(kind, blocking, links),
        *_ranked(kind, "Idle gaps", gaps, links, kind.idle_us < 0.05 * kind.time_us),
        *_ranked(kind, "Work outside graphs", outside, links, kind.outside_us < 0.02 * kind.time_us),
        *_ranked(kind, "Work in graphs", inside, links, False),
    ]
    title = "Where the time goes" if kind.measured.found.whole else "Where a step's time goes"
    return Section("steps", title, blocks) if trusted else Section("steps", "", [Fold(f"{title} (untrusted)", blocks)])


def duration_cell(value_us: float | None, *, strong: bool = False) -> Cell:
    return Cell() if value_us is None else Cell(duration(value_us), number=value_us, strong=strong)


def parts_us(kind: Kind) -> dict[str, float]:
    parts = {IN_GRAPHS: kind.busy_us - kind.outside_us, OUTSIDE: kind.outside_us, BETWEEN: kind.between_us}
    return {
        name: us for name, us in (parts | {IDLE[c]: us for c, us in kind.idle_by_cause_us.items()}).items() if us > 0
    }


class _Links:
    """Cells that lead into the timeline."""

    def __init__(self, subject: Subject) -> None:
        self._run, self._places = subject.run.id, Places(subject.recording)
        self._step = {"range": subject.profile.step} if subject.profile.step else {}

    def to(self, text: str, span_ns: tuple[int, int], op: int | None = None, *, strong: bool = False) -> Cell:
        return Cell(text, query={"run": self._run, **self._step, **self._places.query(span_ns, op)}, strong=strong)

    def to_step(self, text: str, kind: Kind) -> Cell:
        return self.to(text, kind.typical_span_ns, strong=True)

    def to_op(self, text: str, op: int) -> Cell:
        return self.to(text, self._places.span_of(op), op)


def _chart(profile: Profile) -> StepShares:
    main, guess = profile.main, estimate(profile.main)
    if profile.processes[1:]:
        kinds = sorted((each.kinds[0] for each in profile.processes), key=lambda kind: kind is not main)[:_MOST_BARS]
        bars = {name_of(profile, kind): parts_us(kind) for kind in sorted(kinds, key=lambda kind: kind.work.process)}
    else:
        bars = {"profiled": parts_us(main)}
    if guess.helps and (profile.has_steps or not main.work.captures):
        waits_us = main.idle_by_cause_us.get(Cause.OTHER_STREAM, 0.0)
        parts = {ESTIMATE: guess.graphed_us, BETWEEN: main.between_us, IDLE[Cause.OTHER_STREAM]: waits_us}
        bars["as one graph"] = {name: us for name, us in parts.items() if us}
    return StepShares(bars, main.measured.found.whole)


def _shares(kind: Kind, links: _Links) -> Table:
    parts, meanings = (
        parts_us(kind),
        {IDLE[cause]: text.capitalize().replace("gpu", "GPU") for cause, text in CAUSES.items()},
    )
    total_us = sum(parts.values())
    rows: list[list[Cell | str]] = [
        [Cell(name, help=meanings.get(name, "")), duration_cell(us), _share(us, total_us)]
        for name, us in parts.items()
        if us >= 0.005 * total_us or name in (IN_GRAPHS, OUTSIDE)
    ]
    whole = links.to_step("The recording" if kind.measured.found.whole else "A step", kind)
    return Table(("On the GPU", "Time", "Share"), [[whole, duration_cell(kind.time_us, strong=True), ""], *rows])


def _share(part_us: float, whole_us: float) -> Cell:
    share = part_us / whole_us if whole_us else 0.0
    return Cell(f"{share:.{1 if share < 0.1 else 0}%}", number=share)


def _gain(profile: Profile, blocking: Sequence[Blocker]) -> Card:
    helps = estimate(profile.main).helps
    todo = next_steps(profile, blocking)
    body: list[Block] = [Text(lead="What to do next"), Bullets(todo)] if todo else []
    body += [Text(_METHOD, faint=True)] * helps
    return Card("info" if helps else "plain", "estimate", text=gain_sentence(profile.main), body=body)


def _figures(kind: Kind) -> list[Cell]:
    return [duration_cell(us) for us in (kind.time_us, kind.busy_us, kind.outside_us, kind.idle_us)]


_FIGURES = ("Time", "GPU busy", "Outside graphs", "Idle")


def _ranks(profile: Profile, links: _Links) -> list[Block]:
    if not profile.processes[1:]:
        return []
    rows: list[list[Cell | str]] = [
        [
            links.to_step(name_of(profile, kind := measured.kinds[0]), kind),
            Cell(tags=[Tag("slowest", "caution")] * (index == profile.slowest)),
            count_cell(None if measured.found.whole else len(kind.steps)),
            *_figures(kind),
            duration_cell(times.total_us or None),
            duration_cell(times.waiting_us),
        ]
        for index, (measured, times) in enumerate(zip(profile.processes, profile.collectives, strict=True))
    ]
    note = f"The other tables are of {name_of(profile, profile.main)}."
    if any(times.waiting_us is not None for times in profile.collectives):
        note += " A rank waits in a collective until the last has begun it, so the slowest is the one that waits least."
    head = "Process", "", "Steps", *_FIGURES, "In collectives", "Waiting for ranks"
    return [Text(note, lead="Processes.", faint=True), Table(head, rows, _MOST_BARS)]


def _kinds(profile: Profile, links: _Links) -> list[Block]:
    kinds = profile.main.measured.kinds
    rows: list[list[Cell | str]] = [
        [
            links.to_step(kind.title, kind),
            count_cell(len(kind.steps)),
            count_cell(kind.median(kind.measured.found.hi - kind.measured.found.lo)),
            *_figures(kind),
            duration_cell(estimate(kind).graphed_us),
        ]
        for kind in kinds
    ]
    head = "Kind of step", "Steps", "Operations", *_FIGURES, "As one graph (estimate)"
    note = Text(
        "They launch other work, and are kept apart. The rest is of the first.", lead="Unlike steps.", faint=True
    )
    return [note, Table(head, rows)] if kinds[1:] else []


def _blockers(kind: Kind, blocking: Sequence[Blocker], links: _Links) -> list[Block]:
    rows: list[list[Cell | str]] = [
        [
            links.to_op(each.what, each.row),
            each.operator,
            line_of(kind, each.site) or each.range,
            count_cell(each.per_step),
            f"{each.detail} {each.fix}".strip(),
        ]
        for each in blocking
    ]
    head = "What", "Operator", "Where", "Count", "Fix"
    return [Text(lead="What would break the capture"), Table(head, rows, 2 * _ROWS_SHOWN)] if rows else []


def _ranked(kind: Kind, title: str, ranked: Mapping[By, Sequence[Row]], links: _Links, negligible: bool) -> list[Block]:
    """By the first grouping that the profile allows, then by module and line in brief. A negligible part is folded."""
    ranked = {by: found for by, found in ranked.items() if any(row.name for row in found)}
    if not ranked:
        return []
    first = next(iter(ranked))
    fold = Fold(
        f"{title} in full, by {listing(list(ranked), 5)}",
        [_table(kind, by, found, links, _MOST_ROWS) for by, found in ranked.items()],
    )
    if negligible:
        return [fold]
    brief = [
        [_table(kind, by, found, links, _BRIEF)]
        for by, found in ranked.items()
        if by in ("module", "line") and by != first and len(found) > 1
    ]
    return [
        Text(lead=title),
        _table(kind, first, ranked[first], links, _ROWS_SHOWN),
        *([Beside(brief)] if brief else []),
        fold,
    ]


def _table(kind: Kind, by: By, found: Sequence[Row], links: _Links, most: int) -> Table:
    rows: list[list[Cell | str]] = [
        [
            links.to(row.name or f"no {by}", row.span_ns, row.op),
            "" if row.cause is None else IDLE[row.cause].removeprefix("Idle: "),
            row.line * (by in ("operator", "kernel")),
            *_amounts(kind, [row]),
        ]
        for row in found[: most + (len(found) == most + 1)]
    ]
    if rest := found[len(rows) :]:
        rows.append([f"{len(rest):,} others", "", "", *_amounts(kind, rest)])
    return Table((by.capitalize(), "Cause", "Line", "Count", "Time", "Share"), rows)


def _amounts(kind: Kind, rows: Sequence[Row]) -> list[Cell]:
    time_us = sum(row.time_us for row in rows)
    return [count_cell(sum(row.per_step for row in rows)), duration_cell(time_us), _share(time_us, kind.time_us)]
