"""Finds a process's steps: by the range that the user names, by those that the program marked, or by what repeats."""

from dataclasses import dataclass

import numpy as np

from workbench.analysis.steps import markers
from workbench.analysis.steps.arrays import hashed, numbered, sums
from workbench.analysis.steps.kinds import kinds_of
from workbench.analysis.steps.markers import Marked
from workbench.analysis.steps.repeats import Launches, find_repeats
from workbench.analysis.steps.work import Work
from workbench.records.tables import CallKind, Table

_MOST_STRETCHES = 32
_RANGES_COVER = 0.75


@dataclass(frozen=True)
class Found:
    """Steps in order, as slices of the work."""

    lo: Table
    hi: Table
    kind: Table
    phases: list[str]
    by: str = ""  # the range's name
    whole: bool = False  # no step can be told, so each stretch of the recording stands for one


def find_steps(work: Work, wanted: str = "") -> Found:
    marked = markers.named(work, wanted) if wanted else None
    lo, hi = (marked.lo, marked.hi) if marked else (np.zeros(0, int),) * 2
    if marked is None:
        marked, lo, hi = _unnamed(work)
    if not len(lo):
        lo, hi = work.stretches[:-1], work.stretches[1:]
        return Found(lo, hi, np.zeros(len(lo), int), [""] * len(lo), whole=True)
    names = [work.recording.names[name] for name in marked.ranges["name"].tolist()] if marked else [""] * len(lo)
    phase = {name: markers.phase(name) for name in set(names)}
    kept = _are_recorded(work, marked) if marked else np.ones(len(lo), bool)
    lo, hi, phases = lo[kept], hi[kept], [phase[name] for name, keep in zip(names, kept, strict=True) if keep]
    return Found(lo, hi, kinds_of(work, lo, hi, phases), phases, marked.name if marked else "")


def _unnamed(work: Work) -> tuple[Marked | None, Table, Table]:
    offered = list(markers.candidates(work))
    covering = [each for each in offered if _covers(work, each)]
    stated = [each for each in offered if each.name == markers.PROFILER_STEP]
    stated += sorted((each for each in covering if each.says_step and len(each.lo) > 1), key=lambda e: -e.covered)
    if stated:
        return stated[0], stated[0].lo, stated[0].hi
    lo, hi = _repeating(work)
    # A range that repeats within each step is a part of it, and one that holds many steps is a phase of the program.
    fitting = [
        each
        for each in covering
        if len(each.lo) > 1 and (not len(lo) or 0.6 < np.median(each.hi - each.lo) / np.median(hi - lo) < 1.9)
    ]
    single = [each for each in covering if each.says_step and (not len(lo) or markers.phase(_name(work, each)))]
    if chosen := min(fitting, key=lambda each: (len(each.lo), -each.covered), default=None) or max(
        single, key=lambda each: each.covered, default=None
    ):
        return chosen, chosen.lo, chosen.hi
    if len(lo):
        return None, lo, hi
    # Steps too unlike to repeat, in which only a part such as "forward" is marked, run from one of those to the next.
    parts = [each for each in offered if len(each.lo) > 2 and each.covered >= len(work) / 4]
    if part := min(parts, key=lambda each: (len(each.lo), each.lo[0]), default=None):
        return part, part.lo, np.append(part.lo[1:], len(work))
    return None, lo, hi


def _name(work: Work, marked: Marked) -> str:
    return str(work.recording.names[marked.ranges["name"][0]])


def _covers(work: Work, marked: Marked) -> bool:
    spanned = int(marked.hi[-1] - marked.lo[0])
    return marked.covered >= _RANGES_COVER * spanned and spanned >= (0.4 if len(marked.lo) > 1 else 0.9) * len(work)


def _repeating(work: Work) -> tuple[Table, Table]:
    ops, firsts = work.ops, work.firsts
    edges = np.append(firsts, len(work))
    replays, layers = work.graphed[firsts], markers.layers(work)[firsts]
    graph = work.of_call("graph")[firsts] * replays
    # A graph's branches may start in any order.
    tokens = hashed(sums(hashed(work.families, ops["site"], ops["module"]), firsts, edges[1:]), graph, layers)
    waited, computes = sums(work.sync >= 0, firsts, edges[1:]) > 0, sums(work.computes, firsts, edges[1:]) > 0
    placed = (ops["module"][firsts] != 0) | (graph != 0)
    launches = Launches(numbered(tokens), waited, computes, replays, placed, edges, work.families)
    stretches = np.searchsorted(firsts, work.stretches)
    found = [np.zeros((2, 0), int)]
    for index in np.sort(np.argsort(-np.diff(work.stretches), kind="stable")[:_MOST_STRETCHES]):
        a, b = stretches[index : index + 2]
        if b - a > 1:
            cuts = find_repeats(launches.part(a, b))
            found.append(edges[a + np.stack(cuts)])
    lo, hi = np.concatenate(found, axis=1)
    return lo, hi


def _are_recorded(work: Work, marked: Marked) -> Table:
    """A profiler that stops while the GPU is still behind the host has only part of the last steps' work."""
    calls = work.recording.calls
    launching = np.isin(calls["kind"], (CallKind.LAUNCH, CallKind.GRAPH_LAUNCH)) & (calls["process"] == work.process)
    ran = np.zeros(len(calls) + 1, bool)
    ran[work.call] = True
    lo, hi = (np.searchsorted(calls["start_ns"][launching], marked.ranges[edge]) for edge in ("start_ns", "end_ns"))
    share = np.where(hi > lo, sums(ran[:-1][launching], lo, hi) / np.maximum(hi - lo, 1), 1.0)
    return np.asarray(share >= 0.9 * share.max())
