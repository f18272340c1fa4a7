"""Eager against the graph along one parameter of a sweep, and where they cross."""

import itertools
from collections.abc import Sequence

import msgspec

from workbench.analysis.comparison import main_mode
from workbench.analysis.timings import EAGER, find, timing
from workbench.records.config import Config, Value
from workbench.records.recording import Recording
from workbench.records.run import Run
from workbench.records.summary import Timing


class Point(msgspec.Struct, frozen=True):
    run: str
    value: Value
    eager: Timing | None  # None for a point that failed
    graph: Timing | None  # with its input copies, where the method took that


class Crossover(msgspec.Struct, frozen=True):
    """Between two neighbouring points. `at` is interpolated on straight lines."""

    below: float
    above: float
    at: float
    time_us: float
    graph_wins_above: bool


class Curve(msgspec.Struct, frozen=True):
    others: dict[str, Value]  # the values of the other swept parameters
    points: list[Point]
    crossovers: list[Crossover]


def swept(runs: Sequence[Run]) -> list[str]:
    """The parameters that differ among the runs."""
    tables = [run.config.params for run in runs if run.config]
    names = dict.fromkeys(name for table in tables for name in table)
    return [name for name in names if len({table.get(name) for table in tables}) > 1]


def whole_sweep(config: Config, points: Sequence[Run]) -> Config:
    """The config that makes all these points again, from that of one of them."""
    tables = [run.config.params for run in sorted(points, key=lambda run: run.created_at) if run.config]
    sweep = {name: list(dict.fromkeys(table[name] for table in tables if name in table)) for name in swept(points)}
    params = {name: value for name, value in config.params.items() if name not in sweep}
    return config.model_copy(update={"params": params, "sweep": sweep})


def best_method(runs: Sequence[Run]) -> str | None:
    """A host clock first: a crossover is about launch overhead, which CUPTI leaves out or stretches."""
    taken = [timing.method for run in runs for timing in run.summary.timings]
    return next((method for method in ("wall", "wall-batch", "event", *taken) if method in taken), None)


def curves(runs: Sequence[Run], recordings: Sequence[Recording], parameter: str, method: str) -> list[Curve]:
    """One for each combination of the other swept parameters."""
    others = [name for name in swept(runs) if name != parameter]
    groups: dict[tuple[tuple[str, Value], ...], list[Point]] = {}
    for run, recording in zip(runs, recordings, strict=True):
        if run.config and parameter in (params := run.config.params):
            graph = _timing(run, recording, main_mode(run), method) if main_mode(run) != EAGER else None
            point = Point(run.id, params[parameter], _timing(run, recording, EAGER, method), graph)
            groups.setdefault(tuple((name, params[name]) for name in others if name in params), []).append(point)
    for points in groups.values():
        if all(map(_is_number, (point.value for point in points))):
            points.sort(key=lambda point: float(point.value))
    return [Curve(dict(key), points, crossovers(points)) for key, points in groups.items()]


def crossovers(points: Sequence[Point]) -> list[Crossover]:
    """Among trusted points, in order of a numeric parameter."""
    usable = [
        (float(point.value), point.eager.median_us, point.eager.median_us - point.graph.median_us)
        for point in points
        if _is_number(point.value) and point.eager and point.graph and point.eager.trusted and point.graph.trusted
    ]
    found = []
    for (x0, eager0, gain0), (x1, eager1, gain1) in itertools.pairwise(usable):
        if (gain0 > 0) != (gain1 > 0):
            share = gain0 / (gain0 - gain1)
            found.append(Crossover(x0, x1, x0 + share * (x1 - x0), eager0 + share * (eager1 - eager0), gain1 > 0))
    return found


def describe(crossover: Crossover, parameter: str) -> str:
    if crossover.above - crossover.below == 1 and crossover.above % 1 == 0:  # a count has no values between
        reach = f"from {parameter} = {crossover.above:g} up", f"up to {parameter} = {crossover.below:g}"
        return f"The graph wins {reach[not crossover.graph_wins_above]}."
    side = "above" if crossover.graph_wins_above else "below"
    between = f"between {crossover.below:g} and {crossover.above:g}"
    return f"The graph wins {side} about {parameter} = {crossover.at:.3g} (they cross {between})."


def _is_number(value: Value) -> bool:
    return not isinstance(value, str | bool)


def _timing(run: Run, recording: Recording, mode: str, method: str) -> Timing | None:
    plain = next((each for each in run.summary.timings if (each.mode, each.method) == (mode, method)), None)
    copies = find(recording, mode, method, "with-copies")
    return timing(copies, plain.trusted) if plain and copies else plain
