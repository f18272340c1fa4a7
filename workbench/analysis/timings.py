"""From raw samples to the timings of a run."""

import math

import numpy as np

from workbench.analysis.statistics import median_interval, process_spread_us
from workbench.records.config import METHODS
from workbench.records.events import Part, Samples
from workbench.records.recording import Recording
from workbench.records.summary import Timing, Verdict

EAGER = "eager"
REPLAY_ALONE = {"capture", "folded"}  # the other modes time a whole call, with its copies and eager steps
_HOST_HIDDEN = ("event-gated", "do_bench_cudagraph")


def timings(recording: Recording, verdict: Verdict | None) -> list[Timing]:
    """Eager first, then the graph; methods in their usual order."""
    calls = [s for s in recording.all(Samples) if s.part == "call" and s.spin_us is None and s.values_us]
    order = {method: index for index, method in enumerate(METHODS)}
    calls.sort(key=lambda samples: (samples.mode != EAGER, samples.mode, order.get(samples.method, len(order))))  # type: ignore[call-overload]
    return [timing(samples, _trusted(samples, verdict), _device_us(recording, samples)) for samples in calls]


def _device_us(recording: Recording, samples: Samples) -> float:
    if samples.method in _HOST_HIDDEN:
        return math.inf
    return median_us(recording, samples.mode, "cupti", "busy") or 0.0


def _trusted(samples: Samples, verdict: Verdict | None) -> bool:
    if verdict == "unsound":
        return False
    graphed = samples.mode != EAGER or samples.method == "do_bench_cudagraph"
    return not graphed or verdict == "sound"


def timing(samples: Samples, trusted: bool = True, device_us: float = 0.0) -> Timing:
    p25, median, p75 = (float(value) for value in np.percentile(samples.values_us, (25, 50, 75)))
    low, high = median_interval(samples.values_us)
    within = low, high, p25, p75, len(samples.values_us)
    between = process_spread_us(median, device_us), min(device_us, median), samples.pace_us
    return Timing(samples.mode, samples.method, median, trusted, *within, *between)


def find(recording: Recording, mode: str, method: str, part: Part = "call") -> Samples | None:
    wanted = mode, method, part
    return next((s for s in recording.all(Samples) if (s.mode, s.method, s.part) == wanted and s.values_us), None)


def median_us(recording: Recording, mode: str, method: str, part: Part = "call") -> float | None:
    samples = find(recording, mode, method, part)
    return float(np.median(samples.values_us)) if samples else None
