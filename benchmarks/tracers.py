"""Prints the seconds that one tracer takes to trace and decode 100,000 replayed kernels: tracers.py ours|torch.

A process each, since CUPTI serves one tool at a time.
"""

import statistics
import sys
import time
from collections.abc import Callable

import torch

from benchmarks.many_replays import graph_of

REPLAYS, KERNELS = 100, 1000


def ours(replay: Callable[[], None]) -> tuple[float, int]:
    from workbench.probe.sites import Sites
    from workbench.probe.tracing.tracer import Tracer
    from workbench.records.events import Event
    from workbench.records.recording import Recording

    events: list[Event] = []
    started = time.perf_counter()
    with Tracer(events.append, Sites(events.append), watching=True):
        replay()
    return time.perf_counter() - started, int(Recording(events).ops["in_graph"].sum())


def profiler(replay: Callable[[], None]) -> tuple[float, int]:
    started = time.perf_counter()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        replay()
    events = profile.profiler.kineto_results.events()  # type: ignore[union-attr]
    return time.perf_counter() - started, sum("elementwise" in event.name() for event in events)


def main(trace: Callable[[Callable[[], None]], tuple[float, int]]) -> None:
    graph, _count = graph_of(KERNELS)

    def replay() -> None:
        for _ in range(REPLAYS):
            graph.replay()
        torch.cuda.synchronize()

    results = [trace(replay) for _ in range(4)][1:]  # the first also starts CUPTI
    if any(kernels != REPLAYS * KERNELS for _, kernels in results):
        sys.exit(f"Kernels were lost: {results}")
    print(statistics.median(took_s for took_s, _ in results))


if __name__ == "__main__":
    main({"ours": ours, "torch": profiler}[sys.argv[1]])
