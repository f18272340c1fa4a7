"""The transform's speed targets, each a ratio within one run on a GPU: python -m benchmarks.transform

Time until ready is taken in fresh processes, which import side by side and then take turns. Inductor's and Triton's
caches are always empty. The driver has a cache too, in which cuDNN keeps the attention kernels that it compiles at
their first use. Each contender runs with that one empty, and again with what it left there.

The model's first eager call loads cuBLAS and cuDNN, whatever follows it. The target is held from the end of that call
with every cache empty, and from its start with the driver's cache filled. From its start with every cache empty the
ratio has no target, and is printed beside that of a graph by hand, which waits for the same kernels.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import torch

from benchmarks.contender import BUILT, TIMES, back_to_back_us
from workbench.graphs import FoldedGraph
from workbench.graphs.cuda.capture import capture

MODELS = {"resnet50": "ResNet-50", "gpt2": "GPT-2"}
Times = dict[str, float]


class Turn(NamedTuple):
    way: str
    driver_cache: str
    folder: str  # of that cache
    then: str = "stop"


# The first turn only brings libraries and compilers in from the disk. Ours are short, so the median of three counts.
TURNS = [
    Turn("hand", "unread", "a", "compile"),
    Turn("hand", "empty", "b"),
    Turn("graphed", "empty", "c", "per-call"),
    *(Turn("graphed", "empty", folder) for folder in "de"),
    *(Turn("graphed", "filled", folder) for folder in "cde"),
    Turn("overhead", "empty", "f"),
    Turn("overhead", "filled", "f", "per-call"),
]


def measure_folded() -> dict[str, float]:
    x = torch.randn(1024, device="cuda")

    def work() -> torch.Tensor:
        return torch.nn.functional.dropout(x, 0.5)

    work()
    (graph, _outputs), folded = capture(work), FoldedGraph(work)
    return back_to_back_us(5000, replay=graph.replay, folded=folded.replay)


def heard(child: subprocess.Popen[str], start: str) -> str:
    """The rest of the child's next line that starts so."""
    for line in child.stdout:
        if line.startswith(start):
            return line.removeprefix(start)
    sys.exit(f"{' '.join(child.args[2:])} failed, with the error above.")


def measure_model(model: str, scratch: str) -> dict[tuple[str, str], Times]:
    children, samples = [], defaultdict(lambda: defaultdict(list))
    for number, turn in enumerate(TURNS):
        caches = {name: f"{scratch}/{number}/{name}" for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")}
        caches |= {"CUDA_CACHE_PATH": f"{scratch}/{turn.folder}", "CUDA_CACHE_DISABLE": "0"}
        command = [sys.executable, "-m", "benchmarks.contender", turn.way, model, turn.then]
        children.append(subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=os.environ | caches))
    for child in children:
        heard(child, BUILT)
    for turn, child in zip(TURNS, children, strict=True):
        print(file=child.stdin, flush=True)
        times = json.loads(heard(child, TIMES))
        child.communicate()
        print(model, turn.way, turn.driver_cache, {name: round(t, 3) for name, t in times.items()}, file=sys.stderr)
        for name, value in (times | {"whole_s": times["first_s"] + times["ready_s"]}).items():
            samples[turn.way, turn.driver_cache][name].append(value)
    return {key: {name: statistics.median(each) for name, each in own.items()} for key, own in samples.items()}


def row(what: str, ours: float, theirs: float, unit: str, *, least: float | None = None, most: float = 0) -> bool:
    """With `least`, even 0, the ratio is how many times faster we are. Otherwise it is our time over theirs."""
    value = ours / theirs if least is None else theirs / ours
    met = value >= (least or 0) and (not most or value <= most)
    target = f">= {least}" if least else f"<= {most}" if most else ""
    verdict = ("met" if met else "MISSED") if target else ""
    print(f"{what:<62}{value:7.2f}x {target:<8}{verdict:<8}{ours:.2f} {unit} against {theirs:.2f} {unit}", flush=True)
    return met


def ready_rows(name: str, times: dict[tuple[str, str], Times]) -> Iterator[bool]:
    print(f"{name}: ready sooner than reduce-overhead")
    for what, way, cache, span, least in (
        ("after one eager call, every cache empty", "graphed", "empty", "ready_s", 10),
        ("  by hand", "hand", "empty", "ready_s", 0),
        ("with that call, the driver's cache filled", "graphed", "filled", "whole_s", 10),
        ("with that call, every cache empty", "graphed", "empty", "whole_s", 0),
        ("  by hand", "hand", "empty", "whole_s", 0),
    ):
        yield row(f"  {what}", times[way, cache][span], times["overhead", cache][span], "s", least=least)


def per_call_rows(name: str, ours: Times, theirs: Times) -> Iterator[bool]:
    yield row(f"{name}: Graphed ÷ by hand, back to back", ours["graphed"], ours["hand"], "µs", most=1.05)
    yield row(f"{name}: Graphed alone ÷ reduce-overhead, latency", theirs["graphed"], theirs["overhead"], "µs")
    if "both" in theirs:
        what = f"{name}: Graphed(torch.compile)"
        yield row(f"{what} under reduce-overhead", theirs["both"], theirs["overhead"], "µs", least=1.2)
        yield row(f"{what} ÷ by hand, latency", theirs["both"], theirs["hand"], "µs")


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit("This benchmark needs a GPU.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    met = []
    for model, name in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch:
            times = measure_model(model, scratch)
        met += [*ready_rows(name, times), *per_call_rows(name, times["graphed", "empty"], times["overhead", "filled"])]
    folded = measure_folded()
    met.append(row("Folded replay, faster than torch's", folded["folded"], folded["replay"], "µs", least=2.5))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
