"""`--fail-if-slower`: it passes only what it has shown to be within the limit."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from workbench.analysis.comparison import Comparison, main_mode
from workbench.analysis.statistics import Ratio
from workbench.analysis.steps.changes import Change
from workbench.analysis.steps.wording import duration
from workbench.records.run import Run

_REPEAT = "Store five runs of each, which measures the spread between runs"
_FEWEST_STEPS = 3
_ON_THE_GPU = ("cupti", "event-gated", "do_bench_cudagraph")


class Gate(msgspec.Struct, frozen=True):
    failures: list[str] = []  # what is surely slower than the limit allows, or has no trusted time
    doubts: list[str] = []  # what could not be told, each with what would settle it

    @property
    def exit_code(self) -> int:
        return 1 if self.failures else 3 if self.doubts else 0


def gate(runs: Sequence[Run], comparison: Comparison, limit: float) -> Gate:
    """Each run's own mode against the first run. `limit` is 0.05 for 5%."""
    failures: list[str] = []
    doubts = [
        f"{run.id} is {run.status}, so its times are not whole. Run it again." for run in runs if run.status != "done"
    ]
    for run in runs[1:]:
        if by_step := _by_step(run, runs[0], comparison, limit):
            failures, doubts = failures + by_step.failures, doubts + by_step.doubts
            continue
        ratios = _ratios(run, comparison)
        if not ratios and run.status == runs[0].status == "done":
            failures.append(f"{run.id} has no trusted time that can be compared with the baseline's.")
        for method, ratio in ratios.items():
            if ratio.low > 1 and ratio.value > 1 + limit:
                interval = f"{ratio.low - 1:.1%} to {ratio.high - 1:.1%}"
                failures.append(f"{run.id} is {ratio.value - 1:.1%} slower by {method} ({interval}).")
            elif doubt := _doubt(method, ratio, limit):
                doubts.append(f"{run.id} {doubt}")
        doubts += _missing(run, runs[0], comparison) if ratios else []
    return Gate(failures, doubts)


def _by_step(run: Run, baseline: Run, comparison: Comparison, limit: float) -> Gate | None:
    """By the GPU time of each kind of step that both have. None unless both are profiles, with no broken graph."""
    kinds = [(kind, times) for kind in comparison.steps for times in kind.times[1:] if times.run == run.id]
    if not comparison.steps or run.kind not in ("import", "watch") or 1 in (run.exit_code, baseline.exit_code):
        return None
    failures, doubts = [], []
    if not kinds or kinds[0][0] is not comparison.steps[0]:
        doubts.append(f"{run.id} has no steps of the baseline's kind. Record both with the same work.")
    elif (share := kinds[0][1].unpaired_share) > limit:
        doubts.append(
            f"{run.id} also has steps of a kind that the baseline lacks, with {share:.0%} as much GPU time as its "
            f"usual ones. `workbench show {run.id}` lists them. Record both with the same work."
        )
    for kind, times in kinds:
        few, ratio = min(times.count, kind.times[0].count) < _FEWEST_STEPS, times.against_baseline
        step = "a step" if len(comparison.steps) == 1 else f"a step ({kind.title})"
        if ratio and not few and ratio.low > 1 and ratio.value > 1 + limit:
            column = comparison.runs.index(run.id)
            worst, *operator = (_grown(each, column) for each in (kind.kernels, kind.operators) if each)
            where = "in a graph" if worst.in_graph else "outside graphs"
            before, after = (duration(worst.time_us[at] or 0) for at in (0, column))
            failures.append(
                f"{run.id} takes {ratio.value - 1:.1%} more GPU time {step} ({ratio.low - 1:.1%} to "
                f"{ratio.high - 1:.1%}). Most of all {worst.name}, {where}: {before}, then {after}."
                + "".join(f" Of the operators, {each.name}." for each in operator if each.name != worst.name)
            )
        elif ratio is None or (few and (kind is comparison.steps[0] or ratio.value > 1 + limit)):
            read = f" It read {ratio.value - 1:+.1%} in GPU time {step}." if ratio else ""
            doubts.append(
                f"{run.id} or the baseline has too few steps for a spread.{read} Record at least "
                f"{_FEWEST_STEPS} of each, and mark them."
            )
        elif not few and ratio.sampled_high > 1 + limit:
            doubts.append(
                f"{run.id} read {ratio.value - 1:+.1%} in GPU time {step}, and the spread over its steps allows "
                f"{ratio.low - 1:+.1%} to {ratio.high - 1:+.1%}. Record more steps of each, after a warm-up."
            )
    return Gate(failures, doubts)


def _grown(changes: Sequence[Change], column: int) -> Change:
    """What grew most, in graphs and outside them together."""
    grown_us = [(each.time_us[column] or 0) - (each.time_us[0] or 0) for each in changes]
    net_us = defaultdict[str, float](float)
    for each, us in zip(changes, grown_us, strict=True):
        net_us[each.name] += us
    return max(zip(changes, grown_us, strict=True), key=lambda pair: (net_us[pair[0].name], pair[1]))[0]


def _ratios(run: Run, comparison: Comparison) -> dict[str, Ratio]:
    own = (row for row in comparison.readings if row.run == run.id and row.timing.mode == main_mode(run))
    return {row.timing.method: row.against_baseline for row in own if row.against_baseline}


def _doubt(method: str, ratio: Ratio, limit: float) -> str:
    if ratio.value > 1 + limit:
        settle = _REPEAT + ("" if method in _ON_THE_GPU else ", or gate on the GPU's own time with `--method cupti`")
        return f"read {ratio.value - 1:.1%} slower by {method}, which is within the spread between runs. {settle}."
    if ratio.sampled_high > 1 + limit:
        return (
            f"read {ratio.value - 1:+.1%} by {method}, but its samples allow up to {ratio.sampled_high - 1:+.1%}. "
            "Run both again on a quiet machine, or with a larger budget_s."
        )
    return ""


def _missing(run: Run, baseline: Run, comparison: Comparison) -> Iterator[str]:
    """A change that makes a clock refuse the step must not take that clock out of the gate."""
    timed = {(row.run, row.timing.mode, row.timing.method) for row in comparison.readings}
    for method in run.config.methods if run.config and run.status == "done" else ():
        if (baseline.id, main_mode(baseline), method) in timed and (run.id, main_mode(run), method) not in timed:
            yield f"{run.id} could not be timed by {method}, as the baseline was. `workbench show {run.id}` says why."
