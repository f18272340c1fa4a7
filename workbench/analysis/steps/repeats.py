"""Steps from the sequence of launches alone.

A pattern of launches that recurs at even distances cuts the sequence into pieces. A model's layers recur as its steps
do, so the longest pieces that are alike are the steps, unless they are only several of a shorter kind in a row. Only a
fixed number of patterns is tried, so the cost is that of sorting.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from workbench.analysis.steps.arrays import hashed, numbered, sums
from workbench.records.tables import Table

_PATTERN_LENGTHS = (1, 4, 32)
_SAMPLE = 1 << 17  # in a long sequence the pattern is chosen on so many launches, and then cuts them all
_LEAST_TAIL = 6
_TRIED = 5  # of the rarest patterns, and as many of the most even
_LENGTH_WITHIN = 0.1
_SHARED = 0.8
_LEAST_COVER = 0.4
_NEAR_THE_EDGE = sorted(range(-8, 8), key=lambda offset: abs(offset + 0.5))


@dataclass(frozen=True)
class Launches:
    """A row for each launch, in order."""

    tokens: Table  # small numbers, equal for launches of the same kernel from the same place
    waited: Table  # the host then waited for the GPU
    computes: Table  # it is more than a copy or a memset
    replays: Table  # it launches a graph
    placed: Table  # its token tells one layer from the next, by a module or by the graph's number
    edges: Table  # the operations of launch `i` are `names[edges[i]:edges[i + 1]]`
    names: Table

    def part(self, lo: int, hi: int) -> "Launches":
        columns = (each[lo:hi] for each in (self.tokens, self.waited, self.computes, self.replays, self.placed))
        return Launches(*columns, self.edges[lo : hi + 1] - self.edges[lo], self.names[self.edges[lo] : self.edges[hi]])  # type: ignore[call-arg]

    def occur_in(self, part: slice) -> Table:
        return np.asarray((np.bincount(self.tokens[part], minlength=int(self.tokens.max()) + 1) > 0)[self.tokens])


@dataclass(frozen=True)
class _Cut:
    lo: Table
    hi: Table
    like: Table  # which pieces are like the typical one
    typical: slice
    cover: float  # the share of all operations that is in those
    length: int  # of the pattern that cut it
    anchor: int  # one place of that pattern

    @property
    def period(self) -> int:
        return int(self.typical.stop - self.typical.start)


def find_repeats(launches: Launches) -> tuple[Table, Table]:
    """The first launch of each step, and the one after its last. Nothing, if the sequence has no steps."""
    total, chosen = len(launches.tokens), None
    if total > 2 * _SAMPLE and (found := _best(launches.part(first := (total - _SAMPLE) // 2, first + _SAMPLE))):
        pattern = _patterns(launches, [found.length])[found.length]
        chosen = _cut(launches, pattern, np.flatnonzero(pattern == pattern[first + found.anchor]))
    chosen = chosen or _best(launches)
    cuts = np.stack((chosen.lo, chosen.hi)) if chosen else np.zeros((2, 0), int)
    lo, hi = np.concatenate((cuts, _last_loop(launches, int(cuts.max(initial=0)))), axis=1)
    return lo, hi


def _last_loop(launches: Launches, first: int) -> Table:
    """Set-up, such as a compiler's autotuning, may outnumber the loop after it. So ever shorter ends are tried. Only
    steps that wait count there, since the end of one pass through a model is layers."""
    total = len(launches.tokens)
    while total - first >= _LEAST_TAIL:
        part = launches.part(first, total)
        if (
            (cut := _best(part))
            and _waits(part, cut)
            and cut.like.sum() >= 3
            and cut.hi[-1] + cut.period > total - first
        ):
            return np.asarray(first + np.stack((cut.lo, cut.hi)))
        first += (total - first + 1) // 2
    return np.zeros((2, 0), int)


def _best(launches: Launches) -> _Cut | None:
    patterns = [numbered(each) for each in _patterns(launches, _PATTERN_LENGTHS).values()]
    cuts = [cut for each, at in _anchors(launches, patterns) if (cut := _cut(launches, each, at))]
    chosen = None
    for cut in sorted(cuts, key=lambda cut: -cut.period):
        if chosen is None or _is_better(launches, cut, chosen):
            chosen = cut
    return None if chosen is None or _are_layers(launches, chosen) else chosen


def _patterns(launches: Launches, lengths: Sequence[int]) -> dict[int, Table]:
    """For each length, a number for the pattern that starts at each launch. A one-off wait is no part of it."""
    token = launches.tokens
    pattern = hashed(token, launches.waited & (np.bincount(token, launches.waited) > 1)[token])
    found, length = {1: pattern}, 1
    while length < lengths[-1] and 2 * length < len(token):
        pattern, length = hashed(pattern[:-length], pattern[length:]), 2 * length
        found |= {length: pattern} if length in lengths else {}
    return found


def _anchors(launches: Launches, patterns: list[Table]) -> list[tuple[Table, Table]]:
    """Where the patterns that are worth trying occur. Of those that occur equally often, only the most even is."""
    best: dict[int, tuple[float, Table, Table]] = {}
    for pattern in patterns:
        at = np.argsort(pattern, kind="stable")
        counts = np.bincount(pattern)
        firsts = np.cumsum(counts) - counts
        distance, spanned = np.diff(at, append=0), np.diff(launches.edges[at], append=0)
        distance[firsts + counts - 1] = spanned[firsts + counts - 1] = 0
        even = (distance > 0) & (np.abs(np.diff(distance, append=0)) <= _LENGTH_WITHIN * distance)
        even |= np.append(False, even[:-1]) | np.repeat(counts <= 3, counts)
        cover = np.add.reduceat(spanned * even, firsts) * counts / np.maximum(counts - 1, 1) / launches.edges[-1]
        order = np.lexsort((-np.minimum(cover, 2 - cover), counts))
        for index in order[np.unique(counts[order], return_index=True)[1]].tolist():
            score = float(min(cover[index], 2 - cover[index]))
            if score > best.get(counts[index], (_LEAST_COVER / 2,))[0]:
                best[counts[index]] = score, pattern, at[firsts[index] : firsts[index] + counts[index]]
    tried = {*sorted(best)[:_TRIED], *sorted(best, key=lambda count: (-best[count][0], count))[:_TRIED]}
    return [best[count][1:] for count in sorted(tried)]


def _cut(launches: Launches, pattern: Table, anchors: Table) -> _Cut | None:
    total, period = len(launches.tokens), _usual(distances := np.diff(anchors))
    regular = anchors[:-1][distances == period]
    start = int(regular[len(regular) // 2]) + _phase(launches, regular, period)
    start -= period * (start + period > total)
    typical = slice(start, start + period)
    if not launches.computes[typical].any():
        return None
    known = launches.occur_in(typical)
    cuts = _with_ends(_cuts(pattern, anchors, start, period), period, known, total - len(pattern))
    if 0 < (left := total - cuts[-1]) < period and not launches.computes[start + left : start + period].any():
        cuts = np.append(cuts, total)  # the last step lacks only the copy of the next one's input
    kept = 2 * np.diff(cuts) >= period  # set-up between two runs of steps may hold the pattern too
    lo, hi = cuts[:-1][kept], cuts[1:][kept]
    like = (np.abs(hi - lo - period) <= _LENGTH_WITHIN * period) & (sums(known, lo, hi) >= _SHARED * (hi - lo))
    cover = float((launches.edges[hi] - launches.edges[lo])[like].sum() / launches.edges[-1])
    # The same kernel twice is no loop.
    enough = like.sum() >= (3 if period == 1 and not launches.replays[start] else 2)
    by = total - len(pattern) + 1, int(regular[len(regular) // 2])
    return _Cut(lo, hi, like, typical, cover, *by) if enough and cover >= _LEAST_COVER else None


def _usual(distances: Table) -> int:
    """The distance that, with those within 5% of it, covers most. Of several such, the commonest."""
    lengths, counts = np.unique(distances, return_counts=True)
    covered = sums(counts * lengths, *np.searchsorted(lengths, [lengths * 0.95, lengths * 1.05 + 0.5]))
    return int(lengths[np.lexsort((counts, covered))[-1]])


def _phase(launches: Launches, regular: Table, period: int) -> int:
    """How far after an anchor a step begins: where the repeating begins or ends, and after a wait if there is one."""
    tokens, first, last = launches.tokens, int(regular[0]), int(regular[-1])
    breaks = np.flatnonzero(tokens[:-period] != tokens[period:])
    began = int(breaks[breaks < first].max(initial=-1)) + 1
    ended = int(breaks[breaks >= last].min(initial=len(tokens) - period)) + period
    by_start, by_end = (began - first) % period, (ended - last) % period
    if by_start == by_end and not began and not launches.computes[0]:  # a step begins with the copy of its input
        return by_start
    middle = int(regular[len(regular) // 2])
    after_waits = (np.flatnonzero(launches.waited[middle : middle + period]) + 1) % period
    if len(after_waits) and (len(regular) > 1 or middle + period < len(tokens)):
        longest = after_waits[np.argmax((np.roll(after_waits, -1) - after_waits - 1) % period)]
        return next((phase for phase in (by_end, by_start) if phase in after_waits), int(longest))
    return by_end if began and ended == len(tokens) else by_start


def _cuts(pattern: Table, anchors: Table, start: int, period: int) -> Table:
    """By the pattern nearest to a step's edge, so that a longer step, such as a prefill, is cut in the right place."""
    for offset in _NEAR_THE_EDGE:
        if 0 <= start + offset < len(pattern):
            at = np.flatnonzero(pattern == pattern[start + offset])
            if len(anchors) <= len(at) < 1.5 * len(anchors):
                return at - offset
    return np.asarray(anchors + start - anchors[np.argmin(np.abs(anchors - start))])


def _with_ends(cuts: Table, period: int, known: Table, unseen: int) -> Table:
    """Adds the steps before the first anchor and after the last. What is left of a step there is none."""
    total, found = len(known), cuts[(cuts >= 0) & (cuts <= len(known))].tolist()
    for _ in range(1 + unseen // period + bool(unseen)):
        if found[-1] + period <= total and known[found[-1] : found[-1] + period].mean() >= 1 - _LENGTH_WITHIN:
            left = total - found[-1] - period
            found.append(
                total if left <= _LENGTH_WITHIN * period and not known[found[-1] :][:period].all() else total - left
            )
    if found[0] >= period and known[found[0] - period : found[0]].mean() >= 1 - _LENGTH_WITHIN:
        found.insert(0, found[0] - period)
    elif (1 - _LENGTH_WITHIN) * period <= found[0] <= 3 * period and known[: found[0]].mean() >= 0.5:
        found.insert(0, 0)
    return np.array(found)


def _is_better(launches: Launches, inner: _Cut, outer: _Cut) -> bool:
    """Whether the shorter pieces are the steps, and the longer only several of them, as between two log lines."""
    if outer.period < 1.9 * inner.period:
        return (inner.cover, inner.like.sum()) > (outer.cover, outer.like.sum())
    marks = np.zeros(len(launches.tokens) + 1, int)
    marks[inner.lo[inner.like]] += 1
    marks[inner.hi[inner.like]] -= 1
    lo, hi = outer.lo[outer.like], outer.hi[outer.like]
    explained = sums(np.cumsum(marks), lo, hi).sum() / (hi - lo).sum()
    waits, whole = _waits(launches, inner), _is_whole_model(launches, inner)
    if explained >= 0.995:
        kernels = launches.tokens[outer.typical][launches.computes[outer.typical]]
        no_others = np.isin(kernels, launches.tokens[inner.typical]).all()
        if _waits(launches, outer) and not waits:  # a step may call one model a few times, as a GAN's does
            return whole and outer.period > 4.5 * inner.period
        return bool(whole or no_others)
    return bool(explained >= 0.6 and waits and whole)


def _waits(launches: Launches, cut: _Cut) -> bool:
    return bool(np.median(sums(launches.waited, cut.lo, cut.hi)[cut.like]) >= 1)


def _is_whole_model(launches: Launches, cut: _Cut) -> bool:
    """A model has layers of its own. Where tokens tell layers apart, whatever repeats is a whole model."""
    names = launches.names[launches.edges[cut.typical.start] : launches.edges[cut.typical.stop]]
    runs = hashed(names[:-3], names[1:-2], names[2:-1], names[3:]) if len(names) >= 12 else np.arange(1)
    return bool(launches.placed[cut.typical].mean() > 0.5 or len(np.unique(runs)) < 0.7 * len(runs))


def _are_layers(launches: Launches, cut: _Cut) -> bool:
    """One pass through a model has other kernels on both sides of its layers, with no wait between."""
    if _waits(launches, cut) or launches.placed[cut.typical].mean() > 0.5:
        return False
    foreign = launches.computes & ~launches.occur_in(cut.typical)
    waits = np.flatnonzero(launches.waited) + 1
    first, last = cut.lo[cut.like][0], cut.hi[cut.like][-1]
    before = foreign[waits[waits <= first].max(initial=0) : first].any()
    after = foreign[last : waits[waits >= last].min(initial=len(foreign))].any()
    return bool((before and after) or ((before or after) and cut.cover < 0.8 and not _is_whole_model(launches, cut)))
