"""How long `workbench import` takes, and how much memory, against `json.load` on the same file.

    python -m benchmarks.importing [TRACE]

The files are a real torch.profiler trace, with Python stacks, shapes and backward, repeated with its times and ids
moved on. Each measurement is a fresh process, and its start-up is left out. An import is whole: read, infer, find the
steps, analyse and store.
"""

import gzip
import json
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

SAMPLE = Path(__file__).parents[1] / "tests/formats/samples/training_eager.json.gz"
SMALL_MB, LARGE_MB = 30, 300
_REPEATS = {SMALL_MB: 5, LARGE_MB: 2}
_MOVED = ("ts", "id", "correlation", "Sequence number")
RANKS = 8
_LAUNCHES = 100_000, 1_000_000


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def write_trace(sample: Path, path: Path, size_mb: int, rank: int = 0) -> None:
    data = sample.read_bytes()
    document = json.loads(gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data)
    # Without the pool of 128 streams that torch makes once in a process.
    events = [event for event in document.pop("traceEvents") if event.get("name") != "cudaStreamCreateWithPriority"]
    document["distributedInfo"] = {"rank": rank}
    with path.open("w") as file:
        file.write(json.dumps(document)[:-1] + ', "traceEvents": [\n')
        for text in _repeated(events):
            if file.tell() >= size_mb * 1e6:
                break
            file.write(text + ",\n")
        file.write(json.dumps(events[-1]) + "]}")


def _repeated(events: list[dict[str, Any]]) -> Iterator[str]:
    holders = [holder for event in events for holder in (event, event.get("args", {}))]
    spans = {key: [holder[key] for holder in holders if isinstance(holder.get(key), int | float)] for key in _MOVED}
    ids = spans["correlation"] + spans["id"] + spans["Sequence number"]
    steps = dict.fromkeys(_MOVED, max(ids) - min(ids) + 1) | {"ts": int(max(spans["ts"]) - min(spans["ts"])) + 100}
    moved = [(holder, key) for holder in holders for key in _MOVED if isinstance(holder.get(key), int | float)]
    while True:
        for start in range(0, len(events), 1000):
            yield json.dumps(events[start : start + 1000])[1:-1]
        for holder, key in moved:
            holder[key] = round(holder[key] + steps[key], 3)


def _measure_here(reader: str, path: Path) -> Cost:
    if reader == "json":
        started = time.perf_counter()
        with path.open("rb") as file:
            _held = json.load(file)  # freeing it is not part of loading it
        return Cost(time.perf_counter() - started, _peak_mb())
    from workbench.lab import Lab

    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder, "store.db")) as lab:
        lab.exchange.import_file(SAMPLE)  # start-up: Python's imports, and making the store
        started = time.perf_counter()
        lab.exchange.import_file(path)
        return Cost(time.perf_counter() - started, _peak_mb())


def _peak_mb() -> float:
    """Of the whole process, start-up included. Unlike `ru_maxrss`, this is not inherited from the parent."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024 / 1e6


def measure(path: Path, repeats: int) -> tuple[Cost, Cost]:
    """The best of each, taken in turns, so that a busy machine slows both alike."""
    costs: dict[str, list[Cost]] = {"json": [], "import": []}
    for reader in list(costs) * repeats:
        costs[reader].append(_measured(reader, path))
    return min(costs["json"]), min(costs["import"])


def _measured(reader: str, path: Path) -> Cost:
    command = [sys.executable, "-m", "benchmarks.importing", "--measure", reader, str(path)]
    return Cost(*json.loads(subprocess.check_output(command)))


def ranks_s(sample: Path) -> tuple[float, float]:
    """To import one rank, and a folder of all."""
    with tempfile.TemporaryDirectory() as folder:
        for rank in range(RANKS):
            write_trace(sample, Path(folder, f"{rank}.json"), SMALL_MB, rank)
        turns = [
            [_measured("import", path).seconds for path in (Path(folder, "0.json"), Path(folder))] for _ in range(3)
        ]
    one, every = map(min, zip(*turns, strict=True))
    return one, every


def finding_s(sample: Path) -> list[float]:
    """To find steps in so many launches by their sequence alone, which is the costly way."""
    from benchmarks.tiling import tiled
    from workbench.analysis.accounting import account
    from workbench.analysis.steps.finding import find_steps
    from workbench.analysis.steps.work import work_by_process
    from workbench.formats.importing import read_file
    from workbench.records.recording import Recording

    events, best = list(read_file(sample, sample.name)[0].events()), []
    for launches in _LAUNCHES:
        recording = Recording(tiled(events, launches))
        recording.ranges["name"] = recording.ranges["end_ns"] = 0
        accounting, times = account(recording), []
        for _ in range(5):
            (work,) = work_by_process(recording, accounting)
            started = time.perf_counter()
            found = find_steps(work)
            times.append(time.perf_counter() - started)
        print(f"{len(found.lo):,} steps found in {len(work):,} launches in {min(times):.2f} s")
        best.append(min(times))
    return best


def main(sample: Path) -> int:
    costs = {}
    print(f"{'trace':>8} {'json.load':>20} {'import':>20}")
    for size_mb, repeats in _REPEATS.items():
        with tempfile.TemporaryDirectory() as folder:
            write_trace(sample, path := Path(folder, "trace.json"), size_mb)
            costs[size_mb] = measure(path, repeats)
        print(f"{size_mb:5} MB", *(f"{cost.seconds:9.2f} s {cost.peak_mb:5.0f} MB" for cost in costs[size_mb]))
    (small_json, small), (large_json, large) = costs[SMALL_MB], costs[LARGE_MB]
    (one_s, every_s), (few_s, many_s), (few, many) = ranks_s(sample), finding_s(sample), _LAUNCHES
    print(f"1 rank in {one_s:.2f} s, and {RANKS} in {every_s:.2f} s")
    targets = (
        (f"time at {SMALL_MB} MB ÷ json.load's", small.seconds / small_json.seconds, 2.0),
        (f"time at {LARGE_MB} MB ÷ at {SMALL_MB} MB", large.seconds / small.seconds, 15.0),
        (f"peak memory at {LARGE_MB} MB ÷ json.load's", large.peak_mb / large_json.peak_mb, 0.5),
        (f"time for {RANKS} ranks ÷ for one", every_s / one_s, 10.0),
        (
            f"finding steps in {many // few}× the launches",
            many_s / few_s,
            many * math.log(many) / (few * math.log(few)),
        ),
    )
    print()
    for name, ratio, most in targets:
        print(f"{name:<40} {ratio:6.2f}   at most {most:<4.3g} {'met' if ratio <= most else 'MISSED'}")
    return int(any(ratio > most for _, ratio, most in targets))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        print(json.dumps(_measure_here(sys.argv[2], Path(sys.argv[3]))))
    else:
        sys.exit(main(Path(sys.argv[1]) if sys.argv[1:] else SAMPLE))
