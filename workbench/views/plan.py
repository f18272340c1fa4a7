"""The transform's plan: its regions and eager steps, inputs, memory and cache."""

import dataclasses
from dataclasses import dataclass

from workbench.graphs.planning.branches import Schedule, obstacle, schedule
from workbench.records import plan_text as text
from workbench.records.events import Regions
from workbench.records.plan import Effects, Entry, Plan, Report
from workbench.views.blocks import Block, Card, Cell, Chart, Fold, Section, Table, Tag, Text, Tone, count_cell
from workbench.views.subject import Subject

_ROWS_SHOWN = 40
_EFFECTS = (
    "Allocated is new memory, written is in-place writes to older tensors, aliased is results that are views of an "
    "input, and live is the most that the call holds during that step."
)


@dataclass(frozen=True)
class PlanMap:
    plan: Plan
    pool_bytes: int | None


@dataclass(frozen=True)
class BranchMap:
    plan: Plan
    schedule: Schedule


def plan(subject: Subject) -> Section:
    regions = subject.recording.last(Regions)
    return Section("plan", "The plan", plan_blocks(regions) if regions else [])


def plan_blocks(regions: Regions, *, whole: bool = False, operators: bool = False) -> list[Block]:
    """`whole` cuts no table short, and `operators` unfolds theirs."""
    shown = None if whole else _ROWS_SHOWN
    entries = [entry for entry in regions.report.entries if entry.plan or entry.reason]
    blocks = [block for entry in entries for block in _entry(entry, regions.approximate, shown, operators)]
    return blocks if regions.approximate else [*blocks, *_cache(regions.report)]


def _entry(entry: Entry, approximate: bool, shown: int | None, operators: bool) -> list[Block]:
    facts = [*([text.APPROXIMATE] if approximate else []), f"For calls with {entry.key}", *entry.notes]
    tone: Tone = "caution" if entry.reason else "info" if approximate else "good"
    card = Card(tone, title=text.verdict(entry, approximate), body=[Text(fact, faint=True) for fact in facts])
    if not (made := entry.plan) or not made.steps:
        return [card]
    inputs = [[Cell(each.name), Cell(each.kind), _size(each.nbytes), Cell(each.reason)] for each in made.inputs]
    return [
        card,
        Chart(PlanMap(made, entry.pool_bytes)),
        _steps(made, shown),
        Text(_EFFECTS, faint=True),
        *([] if entry.reason else _branches(entry, made)),
        Text(f"{text.size(made.peak_bytes)} live at most; pool {text.size(entry.pool_bytes)}.", lead="Memory:"),
        Text(text.inputs(made).removeprefix("Inputs: "), lead="Inputs:"),
        Fold("Each input", [Table(("Tensor", "Kind", "Size", "Why"), inputs, shown)]),
        _operators(made, shown) if operators else Fold("Each operator", [_operators(made, shown)]),
    ]


def _branches(entry: Entry, made: Plan) -> list[Block]:
    if (spread := schedule(made)) is None:
        why = obstacle(made) or "too little of its work could run at once, within twice the memory"
        return [Text(f"none, since {why}.", lead="Branches:")]
    share = f"{len(spread.critical):,} of the {len(spread.streams):,} operators that do work"
    shape = f"{spread.width} streams. The critical path holds {share}."
    gain = text.measured(entry) or "They were not timed, and are not in use."
    return [Text(f"{shape} {gain}", lead="Branches:"), Chart(BranchMap(made, spread))]


def _size(nbytes: int | None) -> Cell:
    return Cell(text.size(nbytes), number=nbytes)


def _sizes(effects: Effects) -> list[Cell]:
    return list(map(_size, dataclasses.astuple(effects)))


def _steps(made: Plan, shown: int | None) -> Table:
    names = text.titles(made)
    rows = [
        [
            Cell(tags=[Tag(name, "good" if step.graphed else "info")]),
            Cell(text.extent(made, step)),
            Cell(text.why(made, step, names)),
            *_sizes(step.effects),
        ]
        for step, name in zip(made.steps, names, strict=True)
    ]
    return Table(("Step", "Where", "Why", *text.EFFECTS), rows, shown)


def _operators(made: Plan, shown: int | None) -> Table:
    steps = zip(made.steps, text.titles(made), strict=True)
    owners = [name if step.graphed else "eager" for step, name in steps for _ in range(step.start, step.stop)]
    rows: list[list[Cell | str]] = [
        [op.name, owner, op.module, op.place, *_sizes(effects), reason]
        for op, owner, effects, reason in zip(made.trace.ops, owners, made.effects, made.reasons, strict=True)
    ]
    return Table(("Operator", "Runs in", "Module", "Line", *text.EFFECTS, "Why"), rows, shown)


def _cache(report: Report) -> list[Block]:
    rows = [
        [
            Cell(each.key),
            Cell(text.PHASES[each.phase]),
            *map(count_cell, (each.hits, each.replays, each.captures, each.graphs)),
            _size(each.pool_bytes),
        ]
        for each in report.entries
    ]
    totals = Text(f"hits {report.hits:,}, misses {report.misses:,}, evictions {report.evictions:,}.", lead="Cache:")
    return [totals, Table(("Calls with", "State", "Hits", "Replays", "Captures", "Graphs", "Pool"), rows, _ROWS_SHOWN)]
