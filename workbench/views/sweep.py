"""A sweep: each point's result, and its times along a parameter."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.analysis import sweeps
from workbench.analysis.statistics import ratio
from workbench.records.recording import Recording
from workbench.records.run import Run
from workbench.views import words
from workbench.views.blocks import Block, Card, Cell, Chart, Section, Table, Text, time_cell
from workbench.views.times import against_eager

_MOST_CURVES = 6
_POINTS_SHOWN = 50


@dataclass(frozen=True)
class SweepCurve:
    curve: sweeps.Curve
    parameter: str
    method: str


def sweep_title(points: Sequence[Run]) -> str:
    graphed = any(timing.mode != "eager" for run in points for timing in run.summary.timings)
    return f"The sweep over {' and '.join(sweeps.swept(points)) or 'one value'}" + ": eager against the graph" * graphed


def sweep(
    points: Sequence[Run], recordings: Sequence[Recording], parameter: str | None = None, method: str | None = None
) -> Section:
    """Along each swept parameter unless one is given, and by the best host clock unless a method is."""
    swept, method = sweeps.swept(points), method or sweeps.best_method(points) or ""
    curves = {name: sweeps.curves(points, recordings, name, method) for name in ([parameter] if parameter else swept)}
    timed = {point.run: point for own in curves.values() for curve in own for point in curve.points}
    head = "Id", *swept, "Result", f"Eager, by {method}", "Graph", "vs eager"
    rows = [_row(run, swept, timed.get(run.id)) for run in points]
    blocks = [block for name, own in curves.items() for block in _curves(own, name, method)]
    blocks.append(Table(head, rows, _POINTS_SHOWN if parameter else None))
    if any(point.graph for point in timed.values()):
        blocks.append(
            Text("By `wall`, `wall-batch` and `event`, the graph's time includes its input copies.", faint=True)
        )
    return Section("sweep", sweep_title(points), [*blocks, *(_problem(run, swept) for run in points if run.exit_code)])


def _curves(curves: Sequence[sweeps.Curve], parameter: str, method: str) -> list[Block]:
    drawable = [curve for curve in curves if any(point.eager for point in curve.points)]
    blocks: list[Block] = []
    for index, curve in enumerate(drawable):
        others = ", ".join(f"{name}={words.as_typed(value)}" for name, value in curve.others.items())
        crossings = " ".join(sweeps.describe(each, parameter) for each in curve.crossovers)
        if crossings or (others and index < _MOST_CURVES):
            blocks.append(Text(f"With {others}." * bool(others), lead=crossings))
        blocks += [Chart(SweepCurve(curve, parameter, method))] * (index < _MOST_CURVES)
    more = len(drawable) - _MOST_CURVES
    return blocks + [Text(f"{more} more combinations are not drawn.", faint=True)] * (more > 0)


def _row(run: Run, swept: Sequence[str], point: sweeps.Point | None) -> list[Cell | str]:
    params = run.config.params if run.config else {}
    eager, graph = (point.eager, point.graph) if point else (None, None)
    gain = ratio(graph, eager, same_process=True) if eager and graph else None
    return [
        Cell(run.id, query={"run": run.id}),
        *(words.as_typed(params.get(name, "")) for name in swept),
        Cell(tags=[words.outcome(run)]),
        *(time_cell(timing.median_us, trusted=timing.trusted) if timing else "" for timing in (eager, graph)),
        against_eager(gain.value if gain else None),
    ]


def _problem(run: Run, swept: Sequence[str]) -> Card:
    word, tone = words.outcome(run)
    return Card(tone, word, f"{words.settings(run, only=swept) or run.id}.", words.sentence(run))
