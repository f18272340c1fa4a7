"""Backward is in the graph and the optimiser is not, and the loop sets the gradients to None.

A replay fills the memory that the gradients had at capture. The parameters no longer point there, so nothing is learnt.
"""

import sys

import torch

weight, x = torch.randn(256, device="cuda", requires_grad=True), torch.randn(256, device="cuda")
optimizer, graph = torch.optim.SGD([weight], lr=0.1), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    (weight - x).square().sum().backward()


def broken():
    for _ in range(4):
        optimizer.zero_grad()  # fault
        graph.replay()
        optimizer.step()


def repaired():
    for _ in range(4):
        optimizer.zero_grad(set_to_none=False)
        graph.replay()
        optimizer.step()


if __name__ == "__main__":
    repaired() if "fixed" in sys.argv else broken()
