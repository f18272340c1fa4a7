"""Medians, their intervals, and ratios between them."""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec
import numpy as np

from workbench.records.summary import Timing

Outcome = Literal["faster", "slower", "same", "ambiguous"]

SAME_WITHIN = 0.02
TIGHT_WITHIN = 0.01
_TICK_US = 0.032  # the step of the GPU's timer
_Z95 = 1.96
_BLOCKS = 12
_FEWEST_REPEATS = 5
# Standard deviations from one process to the next, as shares of the time spent on each side.
_DEVICE_SPREAD = 0.005
_HOST_SPREAD = 0.2  # a core that shares its cycles runs the same launch 1.5 times slower
_PACED_SPREAD = 0.1  # what is left of that between processes whose hosts launched at one pace
_KERNEL_SPREAD_US = 0.04  # a kernel of 1 µs reads up to three ticks apart in two processes
_MOST_PACE = 2.0  # a host's own pace moves by less. Beyond that, it is the step that slows the launches
_CHANGE = 8  # a jump between two repeats of so many times the usual one is a change, and not luck


class Ratio(msgspec.Struct, frozen=True):
    """A time divided by the baseline's, with its 95% interval."""

    value: float
    low: float
    high: float
    outcome: Outcome
    sampled_high: float = 0.0  # the top of the interval from the samples alone, with no allowance between processes


def median_interval(values: Sequence[float]) -> tuple[float, float]:
    """A 95% interval for the median that assumes no distribution.

    Neighbouring samples share the state of clocks and caches, so the medians of consecutive blocks are tried as the
    samples too, and the wider interval stands.
    """
    samples = np.asarray(values, float)
    low, high = _order_interval(samples)
    if len(samples) >= 3 * _BLOCKS:
        blocks = _order_interval(np.array([np.median(block) for block in np.array_split(samples, _BLOCKS)]))
        low, high = min(low, blocks[0]), max(high, blocks[1])
    return low, high


def _order_interval(samples: np.ndarray) -> tuple[float, float]:
    ordered = np.sort(samples)
    rank = max(0, math.floor((len(ordered) - _Z95 * math.sqrt(len(ordered))) / 2 + 0.5) - 1)
    return float(ordered[rank]), float(ordered[-1 - rank])


def is_tight(values: Sequence[float]) -> bool:
    low, high = median_interval(values)
    return len(values) >= 3 * _BLOCKS and (high - low) / 2 <= max(TIGHT_WITHIN * (high + low) / 2, _TICK_US / 2)


def process_spread_us(median_us: float, device_us: float, host_spread: float = _HOST_SPREAD) -> float:
    """What another process may read differently. The host's share of a time moves far more than the GPU's."""
    device_us = min(device_us, median_us)
    return math.hypot(_DEVICE_SPREAD * device_us, host_spread * (median_us - device_us), _KERNEL_SPREAD_US)


def ratio(baseline: Timing, candidate: Timing, *, same_process: bool = False) -> Ratio | None:
    """None if either time is untrusted or zero. Samples of one process share its luck, unless both come from it.

    Most of that luck is the host's pace. Where both know theirs, the interval reaches from the ratio as measured to
    the ratio at one pace, so a difference counts only if it stands both ways.
    """
    pair = baseline, candidate
    if not all(timing.trusted and timing.median_us > 0 for timing in pair):
        return None
    values = [candidate.median_us / baseline.median_us]
    if same_process:
        spreads_us = [0.0, 0.0]
    elif baseline.pace_us and candidate.pace_us:
        half = math.sqrt(min(max(candidate.pace_us / baseline.pace_us, 1 / _MOST_PACE), _MOST_PACE))
        values.append(_paced_us(candidate, 1 / half) / _paced_us(baseline, half))
        spreads_us = [min(t.spread_us, process_spread_us(t.median_us, t.device_us, _PACED_SPREAD)) for t in pair]
    else:
        spreads_us = [timing.spread_us for timing in pair]
    low = min(values) / (1 + _margin(candidate, baseline, spreads_us[::-1]))
    high = max(values) * (1 + _margin(baseline, candidate, spreads_us))
    sampled_high = values[0] * (1 + _margin(baseline, candidate, [0.0, 0.0]))
    return Ratio(values[0], low, high, _outcome(values[0], low, high), sampled_high)


def _paced_us(timing: Timing, factor: float) -> float:
    host_us = max(0.0, timing.median_us - timing.device_us)
    return timing.median_us + host_us * (factor - 1)


def interleaved_ratio(baseline_us: Sequence[float], candidate_us: Sequence[float]) -> Ratio | None:
    """For samples taken turn about in one process. Blocks of the same moment are paired, so shared drift cancels."""
    blocks = min(_BLOCKS, len(baseline_us), len(candidate_us))
    sides = [[np.median(block) for block in np.array_split(side, blocks)] for side in (baseline_us, candidate_us)]
    if min(map(min, sides)) <= 0:
        return None
    value = float(np.median(candidate_us) / np.median(baseline_us))
    low, high = _order_interval(np.divide(sides[1], sides[0]))
    low, high = min(low, value), max(high, value)
    return Ratio(value, low, high, _outcome(value, low, high), high)


def observed_spread_us(medians_us: Sequence[float], median_us: float) -> float | None:
    """The spread of a time of `median_us`, from its repeats in order. None if there are too few to go by.

    Where the level jumps, something changed, such as an imported kernel. Each stretch between jumps is taken about its
    own mean, and the result is widened as Student's t is for so few.
    """
    logs = np.log([us for us in medians_us if us > 0])
    if len(logs) < _FEWEST_REPEATS:
        return None
    jumps = np.abs(np.diff(logs))
    stretches = np.split(logs, 1 + np.flatnonzero(jumps > max(_CHANGE * float(np.median(jumps)), SAME_WITHIN)))
    if (freedom := len(logs) - len(stretches)) < _FEWEST_REPEATS - 1:
        return None
    share = math.sqrt(sum(float(np.square(each - each.mean()).sum()) for each in stretches) / freedom)
    widening = 1 + (2.4 / freedom + 3.5 / freedom**2) / _Z95
    return max(share * widening * median_us, math.hypot(_DEVICE_SPREAD * median_us, _TICK_US / 2))


def _margin(lower: Timing, higher: Timing, spreads_us: Sequence[float]) -> float:
    """As a share: by how much one time may be lower than it read, and the other higher."""
    down = math.hypot(lower.median_us - lower.low_us, _Z95 * spreads_us[0]) / lower.median_us
    up = math.hypot(higher.high_us - higher.median_us, _Z95 * spreads_us[1]) / higher.median_us
    return math.hypot(down, up)


def _outcome(value: float, low: float, high: float) -> Outcome:
    floor, ceiling = 1 / (1 + SAME_WITHIN), 1 + SAME_WITHIN
    if floor <= low and high <= ceiling:
        return "same"
    if high < 1 and value < floor:
        return "faster"
    return "slower" if low > 1 and value > ceiling else "ambiguous"
