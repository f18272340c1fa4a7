"""Profiles side by side, by step: each kernel's and each operator's time, and the GPU time that a gate judges."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from workbench.analysis.statistics import Ratio, ratio
from workbench.analysis.steps.measuring import Kind
from workbench.analysis.steps.profile import Profile
from workbench.analysis.steps.ranking import By, groupings, labels
from workbench.analysis.timings import timing
from workbench.records.events import Samples

_MOST_ROWS = 200
_SAME_KERNELS = 0.8
_GROUPINGS: tuple[By, ...] = "kernel", "operator", "line"
_Key = tuple[str, bool]


class Change(msgspec.Struct, frozen=True):
    """Each list has an entry for each run; None where the run has no such steps."""

    name: str
    in_graph: bool
    per_step: list[float | None]
    time_us: list[float | None]  # in a step
    change_us: float  # the largest from the baseline


class StepTimes(msgspec.Struct, frozen=True):
    run: str
    count: int  # 0: no step can be told, and these are the whole recording's
    median_us: float
    busy_us: float
    outside_graphs_us: float
    idle_us: float
    against_baseline: Ratio | None = None  # of `busy_us`, with its spread over the steps
    unpaired_share: float = 0.0  # its GPU time in recurring kinds of step that the baseline lacks, to that in these


class StepComparison(msgspec.Struct, frozen=True):
    """Of one kind of step."""

    title: str
    times: list[StepTimes]
    kernels: list[Change]
    operators: list[Change]
    lines: list[Change]


def compare_steps(ids: Sequence[str], profiles: Sequence[Profile], trusted: Sequence[bool]) -> list[StepComparison]:
    """The baseline's main kind of step first, and then each other kind that another run has too."""
    if not profiles[0]:
        return []
    found, own = [], _kinds(profiles[0])
    paired: list[Sequence[Kind | None]] = [own, *(_paired(own, _kinds(profile)) for profile in profiles[1:])]
    for index, kinds in enumerate(zip(*paired, strict=True)):
        if index == 0 or any(kinds[1:]):
            times = [
                _times(ids[at], kind, paired[at], own[index] if at and trusted[at] and trusted[0] else None)
                for at, kind in enumerate(kinds)
                if kind
            ]
            known = set.intersection(*(set(groupings(kind)) for kind in kinds if kind)) | {"kernel"}
            changes = (_changes(kinds, by) if by in known else [] for by in _GROUPINGS)
            found.append(StepComparison(own[index].title, times, *changes))
    return found


def _kinds(profile: Profile) -> list[Kind]:
    """Of the slowest rank or, where no rank waits for another, of the busiest."""
    if not profile:
        return []
    if profile.collectives[profile.slowest].waiting_us is not None:
        return profile.processes[profile.slowest].kinds
    return max(profile.processes, key=lambda each: (not each.found.whole, each.kinds[0].busy_us)).kinds


def _unpaired_share(kind: Kind, paired: Sequence[Kind | None]) -> float:
    others = [each for each in kind.measured.kinds if each not in paired and len(each.steps) > 2]
    return sum(each.busy_us * len(each.steps) for each in others) / max(kind.busy_us * len(kind.steps), 1e-9)


def _paired(baseline: Sequence[Kind], others: Sequence[Kind]) -> list[Kind | None]:
    """By phase, and else by kernels. Main kinds pair off whatever they launch, since a graph replaces eager steps."""
    found: list[Kind | None] = [None] * len(baseline)
    left = list(others)
    for index, kind in enumerate(baseline):
        alike = [
            other
            for other in left
            if other.phase == kind.phase and (kind.phase or _shared(kind, other) >= _SAME_KERNELS)
        ]
        if alike:
            left.remove(alike[0])
            found[index] = alike[0]
    if others and not baseline[0].phase:
        found = [others[0], *(None if kind is others[0] else kind for kind in found[1:])]
    elif others and found[0] is None and not others[0].phase:
        found[0] = others[0]
    return found


def _shared(one: Kind, other: Kind) -> float:
    a, b = (set(kind.work.families[kind.positions(np.array([kind.typical]))[0]].tolist()) for kind in (one, other))
    return len(a & b) / len(a | b)


def _times(run: str, kind: Kind, paired: Sequence[Kind | None], baseline: Kind | None) -> StepTimes:
    against = None
    if baseline and not (baseline.measured.found.whole or kind.measured.found.whole):
        busy_us = (each.measured.busy_us[each.steps].tolist() for each in (baseline, kind))
        against = ratio(*(timing(Samples("", "", values_us), device_us=np.inf) for values_us in busy_us))
    steps = 0 if kind.measured.found.whole else len(kind.steps)
    times_us = kind.time_us, kind.busy_us, kind.outside_us, kind.idle_us
    return StepTimes(run, steps, *times_us, against, _unpaired_share(kind, paired))


def _changes(kinds: Sequence[Kind | None], by: By) -> list[Change]:
    tables = [_table(kind, by) if kind else None for kind in kinds]
    changes = []
    for key in dict.fromkeys(key for table in tables for key in table or ()):
        cells = [None if table is None else table.get(key, (0.0, 0.0)) for table in tables]
        times_us = [cell[1] for cell in cells if cell]
        largest_us = max((us - times_us[0] for us in times_us), key=abs)
        changes.append(
            Change(*key, [cell and cell[0] for cell in cells], [cell and cell[1] for cell in cells], largest_us)
        )
    # Work that only moved into a graph has not changed, and must not bury work that has.
    net_us = defaultdict[str, float](float)
    for change in changes:
        net_us[change.name] += change.change_us
    return sorted(changes, key=lambda each: (-abs(net_us[each.name]), each.name, each.in_graph))[:_MOST_ROWS]


def _table(kind: Kind, by: By) -> dict[_Key, tuple[float, float]]:
    """Launches and time in a step: medians, or means for what only some steps launch."""
    work, (at, step) = kind.work, kind.positions()
    steps = 1 if kind.measured.found.whole else len(kind.steps)
    names, which = labels(kind, by, at)
    cells, cell, counts = np.unique(
        (2 * which + work.graphed[at]) * steps + step % steps, return_inverse=True, return_counts=True
    )
    totals_us = np.bincount(cell, work.ops["end_ns"][at] - work.ops["start_ns"][at]) / 1000
    keys, firsts = np.unique(cells // steps, return_index=True)
    parts = zip(keys.tolist(), np.split(counts, firsts[1:]), np.split(totals_us, firsts[1:]), strict=True)
    return {
        (names[key // 2], bool(key % 2)): (
            float(launches.sum() / steps),
            float(np.median(us) if len(us) == steps else us.sum() / steps),
        )
        for key, launches, us in parts
    }
