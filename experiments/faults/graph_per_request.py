"""A graph is captured for each length as it first comes.

Every result is right, but requests keep waiting for captures, and each graph holds memory.
"""

import functools
import sys

import torch

lengths = [1 + 7 * request % 20 for request in range(40)]


@functools.cache
def graph_for(length):
    x, graph = torch.zeros(length, 64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # fault
        y = x.sin()
    return graph, x, y


def broken():
    for length in lengths:
        graph_for(length)[0].replay()


def repaired():
    for length in lengths:
        graph_for(-(-length // 8) * 8)[0].replay()


if __name__ == "__main__":
    repaired() if "fixed" in sys.argv else broken()
