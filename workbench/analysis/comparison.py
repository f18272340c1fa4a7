"""Runs side by side. The first is the baseline, and an untrusted time enters no ratio."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from workbench.analysis.names import shorten
from workbench.analysis.spans import kernel_times
from workbench.analysis.statistics import Ratio, observed_spread_us, process_spread_us, ratio
from workbench.analysis.steps.changes import StepComparison, compare_steps
from workbench.analysis.steps.profile import Profile
from workbench.analysis.timings import EAGER, REPLAY_ALONE, find, median_us
from workbench.analysis.timings import timing as timing_of
from workbench.records.events import KernelTimes
from workbench.records.recording import Recording
from workbench.records.run import Run
from workbench.records.summary import Timing

_BROKEN = ("unsound", "uncapturable")
Floors = Mapping[tuple[str, str], float]  # by mode and method, from `analysis.calibration.floors`


class Reading(msgspec.Struct, frozen=True):
    run: str
    timing: Timing
    speedup: float | None = None  # over the same run's eager time by the same method
    event_to_cupti: float | None = None  # of this run and mode
    against_baseline: Ratio | None = None  # the same mode there, or else the baseline's own graph mode
    mostly_floor: bool = False  # over half of it is what this method reads for a kernel that does nothing
    with_copies_us: float | None = None  # the median with the inputs copied in first, where that was timed
    ratio_has_copies: bool = False  # `against_baseline` sets a replay with its input copies against a whole call
    speedup_with_copies: float | None = None  # what the verdict goes by


class KernelChange(msgspec.Struct, frozen=True):
    """A kernel's launches and GPU time in one call, for each run. None where the run has no kernel table."""

    name: str
    per_call: list[float | None]
    total_us: list[float | None]
    differs: bool


class Comparison(msgspec.Struct, frozen=True):
    runs: list[str]
    readings: list[Reading]
    settings: dict[str, list[Any]]  # only those that differ, a value for each run
    kernels: list[KernelChange]
    warnings: list[str]
    steps: list[StepComparison] = []  # of traces and watched runs


def compare(
    runs: Sequence[Run], recordings: Sequence[Recording], floors: Mapping[str, Floors] | None = None
) -> Comparison:
    """`floors` is by GPU name."""
    rows, profiles = [], list(map(Profile, recordings))
    for index, (run, recording) in enumerate(zip(runs, recordings, strict=True)):
        own = [_with_copies(reading, recording) for reading in readings([run], floors)]
        rows += [_against(reading, recording, runs[0], recordings[0]) for reading in own] if index else own
    return Comparison(
        [run.id for run in runs],
        rows,
        _differing([_settings(run) for run in runs]),
        _kernels(profiles),
        _warnings(runs, recordings),
        compare_steps([run.id for run in runs], profiles, [run.summary.verdict not in _BROKEN for run in runs]),
    )


def readings(runs: Sequence[Run], floors: Mapping[str, Floors] | None = None) -> list[Reading]:
    """What each run shows by itself."""
    rows = []
    for run in runs:
        own = _timings(run)
        floor_us = (floors or {}).get(run.environment.gpu or "", {})
        for (mode, method), timing in own.items():
            eager, event, cupti = own.get((EAGER, method)), own.get((mode, "event")), own.get((mode, "cupti"))
            gain = ratio(timing, eager, same_process=True) if eager and mode != EAGER else None
            floor = floor_us.get((mode, method)) or floor_us.get(("capture", method), 0.0)
            cupti_us = cupti.median_us if cupti and cupti.trusted else 0.0
            rows.append(
                Reading(
                    run.id,
                    timing,
                    speedup=gain.value if gain else None,
                    event_to_cupti=event.median_us / cupti_us if event and event.trusted and cupti_us else None,
                    mostly_floor=floor > timing.median_us / 2,
                )
            )
    return rows


def _against(reading: Reading, recording: Recording, baseline: Run, of_baseline: Recording) -> Reading:
    """A replay alone leaves its input copies out, so they are added before it meets a whole call. Where the method
    cannot add them it still meets eager, which copies nothing, but no mode that always does."""
    ours, known = reading.timing, _timings(baseline)
    theirs = known.get((ours.mode, ours.method)) or known.get((main_mode(baseline), ours.method))
    if theirs is None or (result := ratio(theirs, ours)) is None:
        return reading
    if (ours.mode in REPLAY_ALONE) != (theirs.mode in REPLAY_ALONE):
        if (before := _whole_call(theirs, of_baseline)) and (after := _whole_call(ours, recording)):
            return msgspec.structs.replace(reading, against_baseline=ratio(before, after), ratio_has_copies=True)
        if EAGER not in (ours.mode, theirs.mode):
            return reading
    return msgspec.structs.replace(reading, against_baseline=result)


def _whole_call(timing: Timing, recording: Recording) -> Timing | None:
    if timing.mode not in REPLAY_ALONE:
        return timing
    if (samples := find(recording, timing.mode, timing.method, "with-copies")) is None:
        return None
    whole = timing_of(samples, timing.trusted, timing.device_us)
    observed = timing.spread_us / process_spread_us(timing.median_us, timing.device_us)  # 1 unless repeats gave it
    return msgspec.structs.replace(whole, spread_us=whole.spread_us * observed)


def _with_copies(reading: Reading, recording: Recording) -> Reading:
    copies_us = median_us(recording, reading.timing.mode, reading.timing.method, "with-copies")
    gain = reading.speedup * reading.timing.median_us / copies_us if reading.speedup and copies_us else None
    return msgspec.structs.replace(reading, with_copies_us=copies_us, speedup_with_copies=gain)


def with_observed_spread(run: Run, repeats: Sequence[Run]) -> Run:
    """The run with the spread that its repeats show, in the order in which they ran.

    That may only narrow the allowance for any machine: a wide spread may be a change that the source does not show.
    """
    others, timings = [_timings(repeat) for repeat in repeats], []
    for key, timing in _timings(run).items():
        spread_us = observed_spread_us([other[key].median_us for other in others if key in other], timing.median_us)
        timings.append(msgspec.structs.replace(timing, spread_us=min(spread_us or math.inf, timing.spread_us)))
    return dataclasses.replace(run, summary=msgspec.structs.replace(run.summary, timings=timings))


def main_mode(run: Run) -> str:
    """The mode that the run is about."""
    return run.config.graph if run.config and run.config.graph != "off" else EAGER


def _timings(run: Run) -> dict[tuple[str, str], Timing]:
    return {(timing.mode, timing.method): timing for timing in run.summary.timings}


def _settings(run: Run) -> dict[str, Any]:
    if run.config is None:
        return {"experiment": run.name}
    settings = run.config.model_dump(mode="json", exclude={"params", "sweep", "timeout_s"})
    return settings | {f"params.{key}" if key in settings else key: value for key, value in run.config.params.items()}


def _differing(tables: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    columns = {key: [table.get(key) for table in tables] for table in tables for key in table}
    return {key: values for key, values in columns.items() if any(value != values[0] for value in values)}


def _kernels(profiles: Sequence[Profile]) -> list[KernelChange]:
    tables = list(map(_kernel_table, profiles))
    changes = []
    for name in dict.fromkeys(shorten(kernel.name) for table in tables if table for kernel in table.kernels):
        rows = [[k for k in table.kernels if shorten(k.name) == name] if table else None for table in tables]
        counts = [None if row is None else float(sum(kernel.per_call for kernel in row)) for row in rows]
        totals = [None if row is None else float(sum(kernel.total_us for kernel in row)) for row in rows]
        changes.append(KernelChange(name, counts, totals, len({count for count in counts if count is not None}) > 1))
    return sorted(changes, key=lambda change: (not change.differs, -max(us or 0 for us in change.total_us)))


def _kernel_table(profile: Profile) -> KernelTimes | None:
    """Of the run's graph or, where it has none, of its eager call. Of a step, for a trace or a script."""
    if not profile:
        return max(profile.recording.all(KernelTimes), key=lambda times: times.mode != EAGER, default=None)
    at, step = profile.main.positions()
    ops = profile.main.work.ops[at]
    ops["correlation"] = step * profile.has_steps
    return KernelTimes("step", kernel_times(ops, profile.recording.names))


def _warnings(runs: Sequence[Run], recordings: Sequence[Recording]) -> list[str]:
    machines = [
        {"GPU": run.environment.gpu, "cache policy": run.config and run.config.cache, "driver": run.environment.driver}
        | {f"{name} version": version for name, version in run.environment.versions.items()}
        for run in runs
    ]
    warnings = [
        f"The {key} differs: {' and '.join(known)}."
        for key, values in _differing(machines).items()
        if len(known := dict.fromkeys(str(value) for value in values if value)) > 1
    ]
    sources: dict[str, set[str]] = {}
    for run, recording in zip(runs, recordings, strict=True):
        sources.setdefault(run.name, set()).update(list(recording.sources.values())[:1])
    warnings += [f"The source of {name} changed between the runs." for name, texts in sources.items() if len(texts) > 1]
    if len(sources) > 1 and any(run.kind != "import" for run in runs):  # a trace is named by its file
        warnings.append(f"The runs are of different sources: {', '.join(sources)}.")
    for run in runs:
        if run.summary.verdict in ("unsound", "inconclusive") and not all(t.trusted for t in run.summary.timings):
            warnings.append(f"{run.id} is {run.summary.verdict}, so its untrusted times enter no ratio.")
        warnings += [f"{run.id}: {f.message}" for f in run.summary.findings if f.code in ("throttled", "shared-gpu")]
    return warnings
