"""The timing lab as tables: a comparison, a calibration, and where a call's time goes."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.text import Text

from workbench.analysis import sweeps
from workbench.analysis.breakdown import Breakdown, ModeBreakdown, describe_costs, figures
from workbench.analysis.calibration import Calibrated
from workbench.analysis.comparison import Comparison, Reading
from workbench.analysis.methods import METHOD_NOTES
from workbench.analysis.names import shorten
from workbench.analysis.words import microseconds
from workbench.cli.report import plain, table
from workbench.records.recording import Recording
from workbench.records.run import Run

_OUTCOMES = {"faster": "green", "slower": "red", "same": "", "ambiguous": "yellow"}
_MOST_KERNELS = 10


def comparison_report(runs: Sequence[Run], comparison: Comparison) -> Iterator[RenderableType]:
    about = table("Run", "Name", "Verdict", *comparison.settings)
    for index, run in enumerate(runs):
        values = (plain("" if values[index] is None else values[index]) for values in comparison.settings.values())
        about.add_row(
            run.id + " (baseline)" * (index == 0), plain(run.name), run.summary.verdict or "no graph", *values
        )
    yield about
    yield from (plain(f"Warning: {warning}", "yellow") for warning in comparison.warnings)
    numbers = ("Median", "Samples", "Time ÷ baseline", "95% interval")
    times = table("Mode", "Method", "Run", *numbers, "Result", right=numbers)
    order = list(METHOD_NOTES)
    for row in sorted(comparison.readings, key=lambda r: (r.timing.mode != "eager", order.index(r.timing.method))):
        timing, ratio, star = row.timing, row.against_baseline, "*" * row.ratio_has_copies
        against = (f"{star}{ratio.value:.3f}", f"{ratio.low:.3f}–{ratio.high:.3f}") if ratio else ("", "")
        cells = plain(timing.mode), timing.method, row.run, microseconds(timing.median_us), f"{timing.count:,}"
        times.add_row(*cells, *against, _outcome(row), style=None if timing.trusted else "dim")
    yield from ("", times if comparison.readings else plain("None of these runs was timed."))
    if any(row.ratio_has_copies for row in comparison.readings):
        yield plain("* Of whole calls: the input copies are added to the time of a replay.", "dim")
    if changed := [change for change in comparison.kernels if change.differs]:
        kernels = table("Kernel: mean launches a call", *comparison.runs, right=comparison.runs)
        for change in changed:
            kernels.add_row(plain(change.name), *map(_launches, change.per_call))
        yield from ("", kernels)


def _launches(mean: float | None) -> str:
    return "" if mean is None else f"{round(mean, 3):g}"


def _outcome(row: Reading) -> Text:
    if not row.timing.trusted:
        return plain("untrusted", "red")
    outcome = row.against_baseline.outcome if row.against_baseline else ""
    return Text.assemble((outcome, _OUTCOMES.get(outcome, "")), (" (mostly floor)" * row.mostly_floor, "dim"))


def calibration_report(rows: Sequence[Calibrated]) -> Iterator[RenderableType]:
    spins = sorted({point.spin_us for row in rows for point in row.points})
    numbers = ("Floor", *(f"{spin_us:g} µs" for spin_us in spins if spin_us))
    errors = table("Launched", "Method", *numbers, right=numbers)
    for row in sorted(rows, key=lambda row: row.mode != "eager"):
        by_spin = {point.spin_us: f"{point.error_us:+.2f}" for point in row.points}
        floor = "" if row.floor_us is None else microseconds(row.floor_us)
        how = "directly" if row.mode == "eager" else "by replay"
        errors.add_row(how, plain(row.method), floor, *(by_spin.get(spin_us, "") for spin_us in spins if spin_us))
    yield from ("", errors)
    yield plain(
        "The floor is the reading for a kernel that does nothing. The others are the reading less the spin, in µs.",
        "dim",
    )


def breakdown_report(breakdown: Breakdown) -> Iterator[RenderableType]:
    modes = breakdown.modes
    headings = [mode.mode + " (untrusted)" * (not mode.trusted) for mode in modes]
    shares = table("One call", *headings, right=headings)
    for row in figures(breakdown):
        shares.add_row(*row)
    if shares.row_count:
        yield from ("", shares)
    if modes and modes[-1].kernels:
        yield from ("", _kernels(modes[-1]))
    if costs := describe_costs(breakdown):
        yield from ("", plain(costs))


def _kernels(mode: ModeBreakdown) -> RenderableType:
    numbers = ("Launches", "Median", "In a call")
    kernels = table(f"Kernel ({mode.mode})", *numbers, right=numbers)
    for kernel in mode.kernels[:_MOST_KERNELS]:
        times = map(microseconds, (kernel.median_us, kernel.total_us))
        kernels.add_row(plain(shorten(kernel.name)), _launches(kernel.per_call), *times)
    if rest := mode.kernels[_MOST_KERNELS:]:
        kernels.add_row(
            f"{len(rest)} others", "", "", microseconds(sum(kernel.total_us for kernel in rest)), style="dim"
        )
    return kernels


def crossover_report(runs: Sequence[Run], recordings: Sequence[Recording]) -> Iterator[RenderableType]:
    if method := sweeps.best_method(runs):
        for parameter in sweeps.swept(runs):
            for curve in sweeps.curves(runs, recordings, parameter, method):
                where = "".join(f"With {name} = {value}: " for name, value in curve.others.items())
                for crossover in curve.crossovers:
                    yield plain(f"{where}{sweeps.describe(crossover, parameter)} By {method}, input copies included.")
