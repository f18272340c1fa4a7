"""The transform's speed targets, each a ratio within one run on a GPU: python -m benchmarks.transform [PART...]

calls     Graphed against a graph captured by hand
compiled  against torch.compile's reduce-overhead
folded    folded replay against torch's own
ready     time until ready, from the end of one eager call, with Inductor's, Triton's and the driver's caches empty
backward  loss.backward() through the wrapper
autocast  the same in mixed precision
generate  transformers' generate, with a static cache and with the default one
shapes    200 requests of 8 to 128 tokens
branches  Inception v3 and BERT against a graph by hand
cheap     a step of one kernel
"""

import dataclasses
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import torch

from benchmarks import uses
from benchmarks.contender import BUILT, READY, back_to_back_us, build, by_hand, latency_us, tuned
from benchmarks.rows import row
from workbench.graphs import FoldedGraph
from workbench.graphs.cuda.capture import capture

MODELS = {"resnet50": "ResNet-50", "gpt2": "GPT-2"}
# The first turn only brings libraries and compilers in from the disk. Ours are short, so the median of three counts.
TURNS = ("load", "graphed", "graphed", "graphed", "overhead")
CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")


def calls() -> Iterator[bool]:
    for model, name in MODELS.items():
        step, x = build(model)
        fast = tuned(step, x)
        us = back_to_back_us(50, hand=by_hand(step, x), graphed=lambda: fast(x))  # noqa: B023
        yield row(f"{name}: Graphed ÷ by hand, back to back", us["graphed"], us["hand"], "µs", most=1.05)


def compiled() -> Iterator[bool]:
    for model, name in MODELS.items():
        us = against_reduce_overhead(*build(model), both=model == "resnet50")
        yield row(f"{name}: Graphed alone ÷ reduce-overhead, latency", us["graphed"], us["overhead"], "µs")
        if "both" in us:
            what = f"{name}: Graphed(torch.compile)"
            yield row(f"{what} under reduce-overhead", us["both"], us["overhead"], "µs", least=1.2)
            yield row("  if its launch waited for the checks", us["waiting"], us["overhead"], "µs", least=0)
            yield row(f"{what} ÷ by hand, latency", us["both"], us["hand"], "µs")


def against_reduce_overhead(step, x, *, both: bool) -> dict[str, float]:
    overhead = torch.compile(step, mode="reduce-overhead")
    for _ in range(3):  # warm up, record, replay
        overhead(x)
    plain = tuned(step, x)
    works = {"overhead": lambda: overhead(x).clone(), "graphed": lambda: plain(x)}
    if both:
        fused = torch.compile(step)
        early, waiting = tuned(fused, x), tuned(fused, x)
        (entry,) = waiting.cache.entries.values()
        entry.state = dataclasses.replace(entry.state, discardable=False)
        works |= {"both": lambda: early(x), "waiting": lambda: waiting(x), "hand": by_hand(fused, x)}
    return latency_us(**works)


def folded() -> Iterator[bool]:
    x = torch.randn(1024, device="cuda")

    def work() -> torch.Tensor:
        return torch.nn.functional.dropout(x, 0.5)

    work()
    (graph, _outputs), ours = capture(work), FoldedGraph(work)
    us = back_to_back_us(5000, replay=graph.replay, folded=ours.replay)
    yield row("Folded replay, faster than torch's", us["folded"], us["replay"], "µs", least=2.5)


def until_ready() -> Iterator[bool]:
    """Fresh processes, which import side by side and then take turns."""
    with tempfile.TemporaryDirectory() as scratch:
        children = {model: [start(way, model, scratch, n) for n, way in enumerate(TURNS)] for model in MODELS}
        for child in (child for each in children.values() for child in each):
            heard(child, BUILT)
        for model, name in MODELS.items():
            _, *ours, theirs = map(take_turn, children[model])
            yield row(f"{name}: ready sooner than reduce-overhead", statistics.median(ours), theirs, "s", least=10)


def start(way: str, model: str, scratch: str, turn: int) -> subprocess.Popen[str]:
    """Python's bytecode is cached, as in a usual install. Without it the compiler's imports alone take seconds."""
    caches = {name: f"{scratch}/{model}{turn}/{name}" for name in CACHES} | {"CUDA_CACHE_DISABLE": "0"}
    caches |= {"PYTHONPYCACHEPREFIX": f"{scratch}/bytecode", "PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-m", "benchmarks.contender", way, model]
    return subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=os.environ | caches)


def take_turn(child: subprocess.Popen[str]) -> float:
    print(file=child.stdin, flush=True)
    seconds = float(heard(child, READY))
    child.communicate()
    return seconds


def heard(child: subprocess.Popen[str], start: str) -> str:
    """The rest of the child's next line that starts so."""
    for line in child.stdout:
        if line.startswith(start):
            return line.removeprefix(start)
    sys.exit(f"{' '.join(child.args[2:])} failed, with the error above.")


PARTS = {"calls": calls, "compiled": compiled, "folded": folded, "ready": until_ready} | uses.PARTS


def main(*parts: str) -> int:
    if unknown := [part for part in parts if part not in PARTS]:
        sys.exit(f"There is no part {unknown[0]!r}. Choose from {', '.join(PARTS)}.")
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    with torch.no_grad():
        met = [each for part in parts or PARTS for each in PARTS[part]()]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
