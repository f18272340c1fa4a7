"""The estimate of a step as one graph, from an eager profile, against that graph's measured time.

    python -m benchmarks.estimate [FOLDER]

It needs a GPU, to itself. With FOLDER it keeps the profiles and times there, and where they exist it only judges them.
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from workbench.analysis.steps.estimate import ERROR, estimate
from workbench.analysis.steps.profile import Profile
from workbench.formats.importing import read_file
from workbench.records.recording import Recording

_STEPS = 4
_Step = Callable[[], object]


def steps() -> Iterator[tuple[str, _Step]]:
    import torch
    import torchvision

    from experiments.models import decode_step, mlp, training_step

    def bound(built: tuple[Any, Any]) -> _Step:
        return lambda: built[0](*built[1])

    def vision(name: str, batch: int, size: int = 224) -> _Step:
        model = torchvision.models.get_model(name).to(torch.bfloat16).eval().requires_grad_(False)
        return bound((model, [torch.randn(batch, 3, size, size, dtype=torch.bfloat16)]))

    def forked() -> object:
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            other = branch()
        own = branch()
        torch.cuda.current_stream().wait_stream(side)
        return own, other

    with torch.device("cuda"):
        small, square = torch.randn(256), torch.randn(4096, 4096, dtype=torch.bfloat16)
        side, branch = torch.cuda.Stream(), bound(mlp.build(layers=12))
        found = {
            "3 small kernels": lambda: (small + 1).relu() * 2,
            "MLP": bound(mlp.build()),
            "two streams": forked,
            "decoding": bound(decode_step.build()),
            "MobileNetV3": vision("mobilenet_v3_small", 1),
            "ResNet-18, batch 64": vision("resnet18", 64),
            "large matrices": lambda: (square @ square) @ square,
        }
    yield from (found | {"training with AdamW": bound(training_step.build())}).items()


def record(folder: Path) -> None:
    """All timing comes first, since CUPTI slows the host from then on."""
    import torch

    def median_us(call: _Step) -> float:
        times_us = []
        for _ in range(30):
            started = time.perf_counter()
            call()
            torch.cuda.synchronize()
            times_us.append((time.perf_counter() - started) * 1e6)
        return statistics.median(times_us)

    found, measured = dict(steps()), {}
    for name, step in found.items():
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                step()
        torch.cuda.synchronize()
        eager_us, graph = median_us(step), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        measured[name] = {"eager_us": eager_us, "graphed_us": median_us(graph.replay)}
    for number, step in enumerate(found.values()):
        for stacks in (False, True):
            with torch.profiler.profile(with_stack=stacks) as profile:
                for _ in range(_STEPS):
                    step()
                    torch.cuda.synchronize()
            profile.export_chrome_trace(str(folder / f"{number}{'_stacks' * stacks}.json.gz"))
    (folder / "measured.json").write_text(json.dumps({"gpu": torch.cuda.get_device_name(), "steps": measured}))


def main(folder: Path) -> int:
    if not (folder / "measured.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        record(folder)
    recorded, missed = json.loads((folder / "measured.json").read_text()), False
    print(f"{recorded['gpu']}. Each step is profiled without Python stacks, and then with them.")
    print(f"{'step':<22}{'steps':>6}{'graph, µs':>11}{'estimate':>10}{'error':>8}{'gain':>7}{'estimated':>15}")
    for number, (name, times) in enumerate(recorded["steps"].items()):
        for path in sorted(folder.glob(f"{number}[._]*gz")):
            kind = Profile(Recording(read_file(path, path.name)[0].events())).main
            guess, gain = estimate(kind), times["eager_us"] / times["graphed_us"]
            error = guess.graphed_us / times["graphed_us"] - 1
            missed |= (wrong := abs(error) > ERROR or len(kind.steps) != _STEPS)
            print(
                f"{name:<22}{len(kind.steps):>6}{times['graphed_us']:>11.1f}{guess.graphed_us:>10.1f}{error:>+8.1%}"
                f"{gain:>7.2f}{guess.least_gain:>7.2f} to{guess.most_gain:>5.1f}  {'MISSED' if wrong else 'met'}"
            )
    return int(missed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else scratch)))
