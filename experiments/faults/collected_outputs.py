"""The graph's output is appended to a list after each replay.

Every entry is the same tensor, so at the end all of them hold the last batch's result.
"""

import sys

import torch

batches = torch.randn(6, 128, device="cuda")
x, graph = batches[0].clone(), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x.sigmoid()


def broken():
    results = []
    for batch in batches:
        x.copy_(batch)
        graph.replay()  # fault
        results.append(y)
    print(torch.stack(results).std(0).mean().item())


def repaired():
    results = []
    for batch in batches:
        x.copy_(batch)
        graph.replay()
        results.append(y.clone())
    print(torch.stack(results).std(0).mean().item())


if __name__ == "__main__":
    repaired() if "fixed" in sys.argv else broken()
