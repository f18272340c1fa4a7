"""An old runner is in a reference cycle, and the garbage collector reaches it during the next capture.

Its graph is destroyed there, which CUDA forbids. The call to gc.collect() stands for a collection at any line.
"""

import gc
import sys

import torch

x = torch.ones(64, device="cuda")
runner = {"graph": torch.cuda.CUDAGraph()}
runner["self"] = runner
with torch.cuda.graph(runner["graph"]):
    x.add_(1)
gc.disable()
del runner


def broken():
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        gc.collect()  # fault
        x.mul_(2)
    graph.replay()


def repaired():
    gc.collect()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        gc.collect()
        x.mul_(2)
    graph.replay()


if __name__ == "__main__":
    repaired() if "fixed" in sys.argv else broken()
