"""Prints the seconds that an eager model and two replay loops take, as JSON."""

import json
import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

WINDOWS = 9


def replaying(model: nn.Module, request: torch.Tensor) -> Callable[[], object]:
    """As a server does it: copy the request in, replay, and use the result."""
    static, graph = request.clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = model(static)

    def serve() -> object:
        static.copy_(request)
        graph.replay()
        return logits.argmax()

    return serve


def median_s(call: Callable[[], object], calls: int) -> float:
    times_s = []
    for _ in range(WINDOWS):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        times_s.append(time.perf_counter() - started)
    return statistics.median(times_s)


@torch.no_grad()
def main() -> None:
    blocks = [nn.Sequential(nn.Linear(128, 128), nn.LayerNorm(128), nn.GELU()) for _ in range(100)]
    model = nn.Sequential(*(layer for block in blocks for layer in block)).to("cuda", torch.bfloat16)
    request = torch.randn(4, 128, device="cuda", dtype=torch.bfloat16)
    model(request)
    long, short = replaying(model, request), replaying(blocks[0], request)
    loops = {
        "eager model": (lambda: model(request), 20),
        "300-kernel replay": (long, 200),
        "3-kernel replay": (short, 3000),
    }
    print(json.dumps({name: median_s(*loop) for name, loop in loops.items()}))


if __name__ == "__main__":
    main()
