"""A captured upload reads a pinned tensor that is then replaced. With `fixed` it is filled instead."""

import sys

import torch

staging, x = torch.ones(256).pin_memory(), torch.zeros(256, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x.copy_(staging, non_blocking=True) * 2
for step in range(3):
    if "fixed" in sys.argv:
        staging.fill_(step)
    else:
        staging = torch.full((256,), float(step)).pin_memory()  # fault
    graph.replay()
    torch.cuda.synchronize()
