"""A graph is captured for each new length. With `fixed`, all are captured and tried out at the start."""

import sys

import torch

graphs = {}


def serve(length):
    if length not in graphs:
        x, graph = torch.zeros(length, 64, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):  # fault
            graphs[length] = graph, x, x.sin()
    graphs[length][0].replay()


if "fixed" in sys.argv:
    for length in range(1, 21):
        serve(length)
for request in range(60):
    serve(request * 7 % 20 + 1)
