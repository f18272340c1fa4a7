"""Batches are uploaded on a stream of their own, and the replay does not wait for it.

Most of the time the copy is quick enough, so the results look right until the machine is busy.
"""

import sys

import torch

batches = torch.randn(4, 256, 256).pin_memory()
x, uploads, graph = torch.zeros(256, 256, device="cuda"), torch.cuda.Stream(), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    total = x.square().sum()


def broken():
    for batch in batches:
        with torch.cuda.stream(uploads):
            x.copy_(batch, non_blocking=True)
        graph.replay()  # fault
        print(total.item())


def repaired():
    for batch in batches:
        with torch.cuda.stream(uploads):
            x.copy_(batch, non_blocking=True)
        torch.cuda.current_stream().wait_stream(uploads)
        graph.replay()
        print(total.item())


if __name__ == "__main__":
    repaired() if "fixed" in sys.argv else broken()
