"""A smaller batch fills only the start of the slots that the graph writes its cache by.

The padded rows keep the slots of the batch before, and write into the cache of requests that are not running.
"""

import sys

import torch

SPARE = 15
cache, keys = torch.zeros(16, 32, device="cuda"), torch.randn(4, 32, device="cuda")
slots, graph = torch.arange(4, device="cuda"), torch.cuda.CUDAGraph()
batches = [torch.tensor(batch, device="cuda") for batch in ([0, 1, 2, 3], [4, 5], [6, 7, 8])]
with torch.cuda.graph(graph):
    cache.index_add_(0, slots, keys * 2)


def broken():
    for batch in batches:
        keys.normal_()
        slots[: len(batch)].copy_(batch)  # fault
        graph.replay()


def repaired():
    for batch in batches:
        keys.normal_()
        slots[: len(batch)].copy_(batch)
        slots[len(batch) :].fill_(SPARE)
        graph.replay()


if __name__ == "__main__":
    repaired() if "fixed" in sys.argv else broken()
