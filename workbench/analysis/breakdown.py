"""Where the time of one call goes, and what the graph costs."""

import math

import msgspec

from workbench.analysis.findings.timing import graph_against_eager
from workbench.analysis.timings import EAGER, REPLAY_ALONE, median_us
from workbench.records.events import Costs, KernelTime, KernelTimes, Part
from workbench.records.recording import Recording
from workbench.records.summary import Summary

SHARES = {
    "input copies": "Copying the inputs to where the graph reads them: the wall clock with the copies, less without.",
    "prologue": "Setting the random seed and offset: the wall clock of replay(), less that of the bare launch.",
    "launch": "Getting the first operation started and hearing that the last has ended.",
    "kernels": "The time for which the GPU is busy with the step's own work, by CUPTI.",
    "gaps": "The GPU idle within the call: between a graph's nodes or, in eager, while Python prepares a launch.",
}
CUPTI_PARTS: dict[Part, str] = {
    "call": "span",
    "sum": "sum of durations",
    "busy": "busy union",
    "body": "graph body",
    "prologue": "prologue kernels",
}


class ModeBreakdown(msgspec.Struct, frozen=True):
    mode: str
    trusted: bool
    shares_us: dict[str, float]  # by the keys of SHARES; they add up to a call by the wall clock. Needs cupti and wall
    cupti_us: dict[str, float]  # by the values of CUPTI_PARTS
    kernels: list[KernelTime]
    gb_per_s: float | None = None  # over the busy time, and only where that is trusted
    tflop_per_s: float | None = None


class Breakdown(msgspec.Struct, frozen=True):
    modes: list[ModeBreakdown]
    capture_us: float | None = None
    pool_bytes: int | None = None
    break_even_replays: int | None = None  # None if the graph is untrusted, or saves nothing


def breakdown(recording: Recording, summary: Summary) -> Breakdown:
    stated = {key: value for costs in recording.all(Costs) for key, value in msgspec.to_builtins(costs).items()}
    costs = msgspec.convert(stated, Costs)
    modes = []
    for mode in dict.fromkeys(timing.mode for timing in summary.timings):
        trusted = any(timing.trusted for timing in summary.timings if timing.mode == mode)
        cupti_us = {name: us for part, name in CUPTI_PARTS.items() if (us := _cupti_us(recording, mode, part))}
        kernels = next((times.kernels for times in recording.all(KernelTimes) if times.mode == mode), [])
        busy_us = _kernels_us(recording, mode) if trusted else None
        rates = (
            work / busy_us / unit if work and busy_us else None
            for work, unit in ((costs.bytes, 1e3), (costs.flops, 1e6))
        )
        modes.append(ModeBreakdown(mode, trusted, _shares(recording, mode), cupti_us, kernels, *rates))
    sound = any(each.mode != EAGER and each.trusted for each in modes)
    return Breakdown(modes, costs.capture_us, costs.pool_bytes, _break_even(recording, costs) if sound else None)


def _whole_us(recording: Recording, mode: str) -> float | None:
    return median_us(recording, mode, "wall", "with-copies") or median_us(recording, mode, "wall")


def _cupti_us(recording: Recording, mode: str, part: Part) -> float | None:
    """What runs outside the graph is a prologue only where the call is a replay alone."""
    return median_us(recording, mode, "cupti", part) if part != "prologue" or mode in REPLAY_ALONE else None


def _kernels_us(recording: Recording, mode: str) -> float | None:
    busy_us = median_us(recording, mode, "cupti", "busy")
    return busy_us and busy_us - (_cupti_us(recording, mode, "prologue") or 0.0)


def _shares(recording: Recording, mode: str) -> dict[str, float]:
    """Host times come from the untraced process. Each share is cut to what is left, so none is negative."""
    whole_us, call_us = _whole_us(recording, mode), median_us(recording, mode, "wall")
    kernels_us = _kernels_us(recording, mode)
    if whole_us is None or call_us is None or kernels_us is None:
        return {}
    bare_us, body_us = median_us(recording, mode, "wall", "bare"), median_us(recording, mode, "cupti", "body")
    wanted = {"kernels": kernels_us, "input copies": whole_us - call_us}
    if bare_us is not None and body_us is not None:
        prologue_us = call_us - bare_us if median_us(recording, mode, "cupti", "prologue") else 0.0
        wanted |= {"prologue": prologue_us, "gaps": body_us - kernels_us, "launch": math.inf}
    else:  # tracing stretches the gaps between separate launches, so they are what remains
        wanted |= {"launch": median_us(recording, EAGER, "wall", "floor") or 0.0, "gaps": math.inf}
    shares, left_us = dict.fromkeys(SHARES, 0.0), whole_us
    for name, value_us in wanted.items():
        shares[name] = min(max(value_us, 0.0), left_us)
        left_us -= shares[name]
    return shares


def _break_even(recording: Recording, costs: Costs) -> int | None:
    race = graph_against_eager(recording)
    if not (race and costs.capture_us and race[2].outcome == "faster"):
        return None
    return math.ceil(costs.capture_us / (race[0].median_us - race[1].median_us))
