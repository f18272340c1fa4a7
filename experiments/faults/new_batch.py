"""Each batch is given the static input's name, and is not copied into it.

The graph still reads the first tensor, which the list of examples keeps alive, so every replay scores the same batch.
"""

import sys

import torch

examples = list(torch.randn(4, 16, 64, device="cuda"))
graph = torch.cuda.CUDAGraph()


def broken():
    batch = examples[0]
    with torch.cuda.graph(graph):
        scores = batch.softmax(1)  # fault
    for example in examples[1:]:
        batch = example
        graph.replay()
        print(scores[0, 0].item())


def repaired():
    batch = examples[0]
    with torch.cuda.graph(graph):
        scores = batch.softmax(1)
    for example in examples[1:]:
        batch.copy_(example)
        graph.replay()
        print(scores[0, 0].item())


if __name__ == "__main__":
    repaired() if "fixed" in sys.argv else broken()
