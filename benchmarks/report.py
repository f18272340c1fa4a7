"""The HTML report of 5,000 faulty graphs against that of 500. Exits 1 if it takes 3 times as long, or more.

usage: python -m benchmarks.report

Both recordings are a real dropped launch, captured and replayed again and again. They take turns, after one report
that starts the chart renderer.
"""

import dataclasses
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.tiling import recaptured
from workbench.formats.bundle import read_bundle
from workbench.lab import Lab

SAMPLE = Path(__file__).parents[1] / "experiments/faults/recorded/cute_reduce.wbz"
FEW, MANY, TARGET = 500, 5_000, 3.0
_ROUNDS = 5


def main() -> int:
    sample = read_bundle(SAMPLE)[0]
    times_s: dict[int, list[float]] = {FEW: [], MANY: []}
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder, "store.db")) as lab:
        for graphs in times_s:
            run = lab.runs.add(
                dataclasses.replace(sample.run, id=f"graphs-{graphs}"), recaptured(sample.events(), graphs)
            )
            assert run.summary.launches.dropped == graphs
        lab.exchange.export([f"graphs-{FEW}"], "html")
        for graphs in [FEW, MANY] * _ROUNDS:
            started = time.perf_counter()
            lab.exchange.export([f"graphs-{graphs}"], "html")
            times_s[graphs].append(time.perf_counter() - started)
    few_s, many_s = map(statistics.median, times_s.values())
    print(f"{FEW:,} graphs: {few_s:.2f} s. {MANY:,} graphs: {many_s:.2f} s.")
    print(f"Ratio: {many_s / few_s:.2f}× (target: under {TARGET:g}×)")
    return int(many_s / few_s >= TARGET)


if __name__ == "__main__":
    sys.exit(main())
