"""`--fail-if-slower`: it passes only what it has shown to be within the limit."""

from collections.abc import Iterator, Sequence

import msgspec

from workbench.analysis.comparison import Comparison, main_mode
from workbench.analysis.statistics import Ratio
from workbench.records.run import Run

_REPEAT = "Store five runs of each, which measures the spread between runs"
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
