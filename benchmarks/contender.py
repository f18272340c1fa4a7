"""One way to graph one model, in a process of its own, for `benchmarks.transform`.

It builds the model, prints a line, and waits for one. Then it makes one eager call, gets ready, and prints the time
that getting ready took.
"""

import runpy
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from workbench.graphs import Graphed, Policy
from workbench.graphs.cuda.capture import capture
from workbench.graphs.graphed import tune

ROUNDS = 15
BUILT, READY = "built", "ready "  # they start the two lines that are not a library's
Work = Callable[[], object]


def back_to_back_us(calls: int, **works: Work) -> dict[str, float]:
    """Contenders take turns in each round, so that a drifting clock favours none."""
    samples: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(ROUNDS):
        for name, work in works.items():
            work()
            samples[name].append(seconds(work, calls) / calls * 1e6)
    return {name: statistics.median(values) for name, values in samples.items()}


def latency_us(**works: Work) -> dict[str, float]:
    """From the call until the GPU has finished."""
    samples: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(ROUNDS):
        for name, work in works.items():
            samples[name] += [seconds(work) * 1e6 for _ in range(30)][5:]
    return {name: statistics.median(values) for name, values in samples.items()}


def seconds(work: Work, calls: int = 1) -> float:
    torch.cuda.synchronize()
    started = time.perf_counter()
    for _ in range(calls):
        work()
    torch.cuda.synchronize()
    return time.perf_counter() - started


def ready(step: Any, x: torch.Tensor, policy: Policy | None = None) -> Graphed:
    """Up to and including the first call that is a replay alone."""
    fast = Graphed(step, policy)
    for _ in range(fast.policy.warm_ups + 3):
        fast(x)
    if [entry.replays for entry in fast.cache.entries.values()] != [1]:
        raise RuntimeError(fast.explain())
    return fast


def tuned(step: Any, x: torch.Tensor) -> Graphed:
    """With its graph kept even if eager is faster, and with branches if they are."""
    tune(fast := ready(step, x, Policy(keep_faster=False)), (x,))
    return fast


def by_hand(step: Any, x: torch.Tensor) -> Work:
    static = x.clone()
    graph, output = capture(lambda: step(static))
    return lambda: (static.copy_(x), graph.replay(), output.clone())


def build(model: str) -> tuple[Any, torch.Tensor]:
    step, (x,) = runpy.run_path(str(Path(__file__).parents[1] / f"experiments/models/{model}.py"))["build"]()
    return step, x


def get_ready(way: str, step: Any, x: torch.Tensor) -> None:
    if way == "graphed":
        ready(step, x)
    elif way == "overhead":
        compiled = torch.compile(step, mode="reduce-overhead")
        for _ in range(3):  # warm up, record, replay
            compiled(x)
    else:
        by_hand(step, x)()
        torch.compile(lambda x: x.sin() + 1)(x)


def main(way: str, model: str) -> None:
    step, x = build(model)
    torch.cuda.synchronize()
    print(BUILT, flush=True)
    if sys.stdin.readline():
        with torch.no_grad():
            step(x)
            print(f"{READY}{seconds(lambda: get_ready(way, step, x))}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
