"""Steps from the ranges that a program marked: torch.profiler's, NVTX's or `record_function`'s."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from workbench.analysis.nesting import outermost
from workbench.analysis.steps.arrays import by_name, rows
from workbench.analysis.steps.work import Work
from workbench.records.tables import RangeKind, Table

PROFILER_STEP = "ProfilerStep"
_SAYS_STEP = re.compile(r"(?i)(?<!optimizer[._])(?<![a-z])(step|iter|iteration|batch|execute|prefill|decode)(?![a-z])")
_NO_STEP = re.compile(r"aten::|autograd::|Optimizer\.")
_LAYER = re.compile(r"(?i)layer|block")
_NUMBERED_LAYER = re.compile(r"(?i)(layer|block)s?\W?_?\d")
_PHASE = re.compile(r"(?i)(?<![a-z])(prefill|extend|decode|mixed|verify|draft)(?![a-z])")
_VLLM = re.compile(r"execute_(?:\d+_)?context_(\d+).*_generation_(\d+)")
_MOST_FAMILIES = 200


@dataclass(frozen=True)
class Marked:
    """The ranges of one name that launched work, as slices of it."""

    name: str
    lo: Table
    hi: Table
    ranges: Table

    @property
    def says_step(self) -> bool:
        return bool(_SAYS_STEP.search(self.name))

    @property
    def covered(self) -> int:
        return int((self.hi - self.lo).sum())


def family(name: str) -> str:
    """A range's name without what changes from one step to the next: `step 7` and `step[DECODE bs=8]` are `step`."""
    if _VLLM.match(name):
        return "execute"
    bare = re.sub(r"(?<=\w)\[.*\]|\(.*\)|\d+(?![\d]|[a-z]{2})", "", name[:200]).strip(" #_-:=") or name
    return "prefill or decode" if bare.lower() in ("prefill", "decode") else bare


def phase(name: str) -> str:
    """What a serving engine's range says of its step."""
    if counts := _VLLM.match(name):
        return " and ".join(
            word for word, n in zip(("prefill", "decode"), counts.groups(), strict=True) if n.strip("0")
        )
    return found[1].lower().replace("extend", "prefill") if (found := _PHASE.search(name)) else ""


def families(work: Work) -> dict[str, list[int]]:
    """The names of the process's ranges by family, the most used first."""
    ranges, names = _ranges(work), work.recording.names
    used, counts = np.unique(ranges["name"], return_counts=True)
    found, totals = defaultdict(list), defaultdict[str, int](int)
    for name, count in zip(used.tolist(), counts.tolist(), strict=True):
        found[key := family(names[name])].append(name)
        totals[key] += count
    return dict(sorted(found.items(), key=lambda item: -totals[item[0]]))


def named(work: Work, wanted: str) -> Marked | None:
    """By the range's own name, else by its family, in any case."""
    names, known = work.recording.names, families(work)
    exact = [name for each in known.values() for name in each if names[name].casefold() == wanted.strip().casefold()]
    alike = [
        name for key, each in known.items() if key.casefold() == family(wanted.strip()).casefold() for name in each
    ]
    numbered = exact and len(alike) > len(exact) and not _PHASE.search(wanted) and not _LAYER.search(wanted)
    marked = _marked(work, _ranges(work), wanted.strip(), alike if numbered else exact or alike)
    return marked if len(marked.lo) else None


def candidates(work: Work) -> Iterator[Marked]:
    """The ranges that could be steps."""
    ranges = _ranges(work)
    known = [(key, names) for key, names in families(work).items() if not _NO_STEP.match(key)]
    for key, names in sorted(known, key=lambda item: not _SAYS_STEP.search(item[0]))[:_MOST_FAMILIES]:
        if not (len(names) > 1 and _LAYER.search(key)) and len((marked := _marked(work, ranges, key, names)).lo):
            yield marked


def layers(work: Work) -> Table:
    """For each operation, the name of the last range that a numbered layer began before its launch; or 0."""
    ranges = _ranges(work)
    ranges = rows(
        ranges, by_name(work.recording.names, ranges["name"], lambda name: bool(_NUMBERED_LAYER.search(name[:200])))
    )
    latest = np.searchsorted(ranges["start_ns"], work.launched_ns, "right")
    return np.asarray(np.append(ranges["name"][-1:] if len(ranges) else 0, ranges["name"])[latest])


def _ranges(work: Work) -> Table:
    ranges = work.recording.ranges
    return rows(ranges, (ranges["process"] == work.process) & (ranges["kind"] == RangeKind.USER))


def _marked(work: Work, ranges: Table, name: str, names: list[int]) -> Marked:
    """A range holds the launches of every thread, since backward has one of its own."""
    ranges = rows(ranges, np.isin(ranges["name"], names))
    ranges["thread"] = 0
    ranges = rows(ranges, outermost(ranges))
    lo, hi = (np.searchsorted(work.launched_ns, ranges[edge]) for edge in ("start_ns", "end_ns"))
    hi[:-1] = np.minimum(hi[:-1], lo[1:])
    began_ns = np.array(sorted(start for start, _ in work.captures), np.int64)
    captures = np.searchsorted(began_ns, ranges["end_ns"]) - np.searchsorted(began_ns, ranges["start_ns"])
    kept = (hi > lo) & (captures == 0)
    return Marked(name, lo[kept], hi[kept], rows(ranges, kept))
