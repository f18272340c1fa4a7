"""The timing lab's targets, each a ratio within one run on a GPU: python -m benchmarks.timing [NAME...]"""

import importlib.metadata
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.repeatability import summaries, wait_until_idle
from workbench.analysis.calibration import calibration
from workbench.analysis.statistics import ratio
from workbench.analysis.timings import EAGER, median_us
from workbench.jobs.gpu import find_gpu
from workbench.lab import Lab
from workbench.records.tables import RangeKind

SMALL = "kernels/tiny_dropout"
TRACED = ("models/resnet50", "models/mlp")
MOST_WATCHED = {"eager model": 1.25, "300-kernel replay": 1.05, "3-kernel replay": 1.5}
BARE = "import torch; torch.zeros(1, device='cuda')"


class Row(NamedTuple):
    what: str
    value: float
    most: float
    detail: str


def tracer() -> Iterator[Row]:
    ours_s, theirs_s = (float(_python("-m", "benchmarks.tracers", name).split()[-1]) for name in ("ours", "torch"))
    yield Row("100,000 kernels ÷ torch.profiler", ours_s / theirs_s, 1 / 3, f"{ours_s:.3f} s against {theirs_s:.3f} s")


def pipeline() -> Iterator[Row]:
    small_s, (large_s, grown_bytes, _, missing) = _watched(100, 1000).took_s, _watched(1000, 1000)
    yield Row("1,000,000 kernels ÷ 100,000", large_s / small_s, 15, f"{large_s:.2f} s against {small_s:.2f} s")
    yield Row("  memory growth, GB", grown_bytes / 1e9, 1, "of the command and its descendants together")
    yield Row("  records missing", missing, 0, "")


def watching() -> Iterator[Row]:
    """The best of three runs each, taken in turn, since the bare eager loop itself varies from run to run."""
    script = str(Path(__file__).with_name("loops.py"))
    ways = [script], ["-m", "workbench", "watch", script]
    bare, watched = zip(*([json.loads(_python(*way).splitlines()[0]) for way in ways] for _ in range(3)), strict=True)
    for name, most in MOST_WATCHED.items():
        bare_s, watched_s = (min(times[name] for times in runs) for runs in (bare, watched))
        yield Row(f"watched ÷ bare, {name}", watched_s / bare_s, most, f"{watched_s:.4f} s against {bare_s:.4f} s")


def verifying() -> Iterator[Row]:
    script = str(Path(__file__).with_name("training.py"))
    bare_s, (verified_s, *report) = (
        float(_python(script)),
        _python("-m", "workbench", "watch", "--verify", script).split(),
    )
    if report[0] != "sound:":
        sys.exit(f"The training step was not compared: {' '.join(report)}")
    took_s = float(verified_s)
    yield Row("verified ÷ bare, 2,000 training steps", took_s / bare_s, 1.5, f"{took_s:.2f} s against {bare_s:.2f} s")


def endurance() -> Iterator[Row]:
    few, many = (_watched(replays, 1).peak_bytes for replays in (1_000_000, 10_000_000))
    yield Row(
        "memory, 10M replays ÷ 1M",
        many / few,
        1.05,
        f"{many / 1e9:.3f} GB against {few / 1e9:.3f} GB, in all processes",
    )


def timeline() -> Iterator[Row]:
    """An eager call as the timeline of `run` shows it, against the wall clock of a process that is not traced."""
    with Lab() as lab:
        for name in TRACED:
            run = lab.runs.wait(*lab.jobs.submit(lab.catalogue.resolve(name, methods="wall")))
            recording = lab.runs.recording(run.id)
            calls = recording.ranges[recording.ranges["kind"] == RangeKind.EAGER]
            traced_us = float(np.median(calls["end_ns"] - calls["start_ns"])) / 1000
            bare_us = median_us(recording, EAGER, "wall") or 0.0
            yield Row(
                f"traced ÷ untraced, {name}", traced_us / bare_us, 2, f"{traced_us:.0f} µs against {bare_us:.0f} µs"
            )


def start() -> Iterator[Row]:
    bare_s = statistics.median(_seconds("-c", BARE) for _ in range(3))
    run_s = statistics.median(_seconds("-m", "workbench", "run", SMALL) for _ in range(3))
    yield Row("run ÷ bare start", run_s / bare_s, 2.5, f"{run_s:.2f} s against {bare_s:.2f} s")
    marks_s = _first_marks_s()
    yield Row(
        "Run to first marks ÷ bare start", marks_s / bare_s, 0.6, f"{marks_s:.2f} s, with one whole refresh period"
    )


def resolution() -> Iterator[Row]:
    with Lab() as lab:
        rows = calibration(lab.runs.recording(lab.runs.wait(lab.jobs.calibrate()).id))
    read_us = {
        row.method: {point.spin_us: point.timing.median_us for point in row.points}
        for row in rows
        if row.mode == "eager"
    }
    cupti_us, triton_us = (read_us[method][2] - read_us[method][0] for method in ("cupti", "do_bench"))
    yield Row(
        "error in a 2 µs difference",
        abs(cupti_us / 2 - 1),
        0.05,
        f"cupti {cupti_us:.3f} µs, do_bench {triton_us:.2f} µs",
    )


def pairs() -> Iterator[Row]:
    """A pair counts if any of its six readings is called faster or slower."""
    with Lab() as lab:
        runs = [summary.timings for summary in summaries(lab, SMALL, 40)]
    called = 0
    for one, other in zip(runs[::2], runs[1::2], strict=True):
        ratios = [ratio(a, b) for a, b in zip(one, other, strict=True)]
        called += not ratios or any(each is None or each.outcome in ("faster", "slower") for each in ratios)
    for series in zip(*runs, strict=True):
        medians_us = [timing.median_us for timing in series]
        print(
            f"  {series[0].mode} {series[0].method}: {min(medians_us):.2f} to {max(medians_us):.2f} µs, deviation "
            f"{statistics.stdev(medians_us):.2f}, allowed for {statistics.mean(t.spread_us for t in series):.2f}"
        )
    yield Row("of 20 equal pairs, called unequal", called, 1, SMALL)


def _python(*arguments: str) -> str:
    return subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def _seconds(*arguments: str) -> float:
    started = time.perf_counter()
    _python(*arguments)
    return time.perf_counter() - started


class _Watched(NamedTuple):
    """From the first replay to the stored verdict. Memory is resident memory."""

    took_s: float
    grown_bytes: int
    peak_bytes: int
    kernels_missing: int


def _watched(replays: int, kernels: int) -> _Watched:
    script = str(Path(__file__).with_name("many_replays.py"))
    command = [sys.executable, "-m", "workbench", "watch", "--json", script, str(replays), str(kernels)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert process.stdout and process.stderr
        next(line for line in process.stderr if line.startswith("replaying"))
        started, family = time.perf_counter(), [psutil.Process(process.pid)]
        family += family[0].children(recursive=True)
        before = [member.memory_info().rss for member in family]
        peaks = list(before)
        while process.poll() is None:
            peaks = [max(peak, _resident(member)) for peak, member in zip(peaks, family, strict=True)]
            time.sleep(0.01)
        took_s, run = time.perf_counter() - started, json.loads(process.stdout.read())
    found = run["launches"]["in_graph"] if run["verdict"] == "no-fault-seen" else 0
    return _Watched(took_s, sum(peaks) - sum(before), sum(peaks), replays * kernels - found)


def _resident(process: psutil.Process) -> int:
    try:
        return int(process.memory_info().rss)
    except psutil.NoSuchProcess:
        return 0


def _first_marks_s() -> float:
    """Through the Run page itself. A browser asks again only once a period, so one is added."""
    os.environ["STREAMLIT_LOGGER_LEVEL"] = "error"  # outside site-packages it logs every step, and buries the table
    import streamlit as st

    from tests.ui.driving import marks, open_page, press, rerun, while_running
    from workbench.ui.result.page import _REFRESH_S
    from workbench.ui.shell import links

    app = open_page(links.RUN)
    app.selectbox(key="experiment").select(SMALL)
    rerun(app)
    wait_until_idle([child.pid for child in psutil.Process().children()])
    started = time.perf_counter()
    press(app, "start")
    took_s = next(time.perf_counter() - started for page in while_running(app) if len(marks(page)))
    st.cache_resource.clear()
    return took_s + _REFRESH_S


TARGETS: dict[str, Callable[[], Iterator[Row]]] = {
    f.__name__: f for f in (tracer, pipeline, watching, verifying, endurance, timeline, start, resolution, pairs)
}


def main(names: list[str]) -> int:
    if unknown := set(names) - set(TARGETS):
        sys.exit(f"No target {', '.join(unknown)}. There are: {', '.join(TARGETS)}.")
    missed = False
    with tempfile.TemporaryDirectory() as folder:
        os.environ["WORKBENCH_STORE"] = f"{folder}/store.db"
        if problem := Lab().jobs.gpu_problem():
            sys.exit(problem)
        print(f"{find_gpu().name}, torch {importlib.metadata.version('torch')}")  # type: ignore[union-attr]
        for row in (row for name in names or TARGETS for row in TARGETS[name]()):
            missed |= row.value > row.most
            outcome = "MISSED" if row.value > row.most else "holds"
            print(f"{row.what:40} {row.value:7.3f}  at most {row.most:<6.3g} {outcome:7} {row.detail}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
