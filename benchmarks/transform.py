"""The transform's speed targets, each a ratio within one run on a GPU: python -m benchmarks.transform

Time until ready is taken in a fresh process for each contender, with empty compiler caches. The processes import
side by side, and then take turns. Each first makes one eager call, which loads cuBLAS and cuDNN whatever follows it.
The target counts that call on both sides; a second row leaves it out.
"""

import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from workbench.graphs import FoldedGraph, Graphed
from workbench.graphs._capture import capture

MODELS = {"resnet50": "ResNet-50", "gpt2": "GPT-2"}
ROUNDS = 15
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


def ready(step: Any, x: torch.Tensor) -> Graphed:
    """Up to and including the first call that is a replay alone."""
    fast = Graphed(step)
    for _ in range(fast.policy.warm_ups + 3):
        fast(x)
    if [entry.replays for entry in fast.cache.entries.values()] != [1]:
        raise RuntimeError(fast.explain())
    return fast


def by_hand(step: Any, x: torch.Tensor) -> Work:
    static = x.clone()
    graph, output = capture(lambda: step(static))
    return lambda: (static.copy_(x), graph.replay(), output.clone())


def measure_folded() -> dict[str, float]:
    x = torch.randn(1024, device="cuda")

    def work() -> torch.Tensor:
        return torch.nn.functional.dropout(x, 0.5)

    work()
    (graph, _outputs), folded = capture(work), FoldedGraph(work)
    return back_to_back_us(5000, replay=graph.replay, folded=folded.replay)


def measure_graphed(step: Any, x: torch.Tensor) -> dict[str, float]:
    made = []
    ready_s = seconds(lambda: made.append(ready(step, x)))
    return {"ready_s": ready_s, **back_to_back_us(50, hand=by_hand(step, x), graphed=lambda: made[0](x))}


def measure_compiled(step: Any, x: torch.Tensor, over_compile: bool) -> dict[str, float]:
    overhead = torch.compile(step, mode="reduce-overhead")
    ready_s = seconds(lambda: overhead(x), 3)  # warm up, record, replay
    plain = ready(step, x)
    works: dict[str, Work] = {"overhead": lambda: overhead(x).clone(), "graphed": lambda: plain(x)}
    if over_compile:
        compiled = torch.compile(step)
        both = ready(compiled, x)
        works |= {"both": lambda: both(x), "hand": by_hand(compiled, x)}
    return {"ready_s": ready_s, **latency_us(**works)}


def child(kind: str, model: str) -> None:
    step, (x,) = runpy.run_path(str(Path(__file__).parents[1] / f"experiments/models/{model}.py"))["build"]()
    torch.cuda.synchronize()
    print(flush=True)
    if not sys.stdin.readline():
        return
    with torch.no_grad():
        first_s = seconds(lambda: step(x))
        result = measure_graphed(step, x) if kind == "graphed" else measure_compiled(step, x, model == "resnet50")
    print(json.dumps(result | {"first_s": first_s}), flush=True)


def measure_models(scratch: str) -> dict[tuple[str, str], dict[str, float]]:
    children = {}
    for kind, model in ((kind, model) for kind in ("graphed", "compiled") for model in MODELS):
        caches = {name: f"{scratch}/{model}/{name}" for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")}
        command = [sys.executable, "-m", "benchmarks.transform", kind, model]
        children[kind, model] = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=os.environ | caches)
    for process in children.values():
        process.stdout.readline()
    results = {}
    for (kind, model), process in children.items():
        process.stdin.write("\n")
        process.stdin.flush()
        results[kind, model] = json.loads(process.stdout.readline() or sys.exit(f"{kind} {model} failed."))
        print(kind, model, results[kind, model], file=sys.stderr)
    for process in children.values():
        process.communicate()
    return results


def row(what: str, ours: float, theirs: float, unit: str, least: float = 0, most: float = 0) -> bool:
    """With `least`, the ratio is how many times faster we are. Otherwise it is our time over theirs."""
    value = theirs / ours if least else ours / theirs
    met = value >= least and (not most or value <= most)
    target = f">= {least}" if least else f"<= {most}" if most else ""
    verdict = ("met" if met else "MISSED") if target else ""
    print(f"{what:<62}{value:7.2f}x {target:<8}{verdict:<8}{ours:.2f} {unit} against {theirs:.2f} {unit}")
    return met


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        results = measure_models(scratch)
    folded, met = measure_folded(), []
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    met.append(row("Folded replay, faster than CUDAGraph.replay()", folded["folded"], folded["replay"], "µs", 2.5))
    for model, name in MODELS.items():
        ours, theirs = results["graphed", model], results["compiled", model]
        met.append(row(f"{name}: Graphed ÷ by hand, back to back", ours["graphed"], ours["hand"], "µs", most=1.05))
        ours_s, theirs_s = (side["ready_s"] + side["first_s"] for side in (ours, theirs))
        met.append(row(f"{name}: ready sooner than reduce-overhead", ours_s, theirs_s, "s", 10))
        row(f"{name}: reduce-overhead ÷ ours, after the first eager call", theirs["ready_s"], ours["ready_s"], "s")
        row(f"{name}: Graphed alone ÷ reduce-overhead, latency", theirs["graphed"], theirs["overhead"], "µs")
        if "both" in theirs:
            what = f"{name}: Graphed(torch.compile) under reduce-overhead"
            met.append(row(what, theirs["both"], theirs["overhead"], "µs", 1.2))
            row(f"{name}: Graphed(torch.compile) ÷ by hand, latency", theirs["both"], theirs["hand"], "µs")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(child(*sys.argv[1:]) if sys.argv[1:] else main())
