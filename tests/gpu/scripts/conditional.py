"""The body of an `if` node reads a tensor that is then freed, unless `fixed`. It needs torch 2.12 or later."""

import sys

import torch

total, step = torch.zeros(256, device="cuda"), torch.ones(256, device="cuda")
flag = torch.ones((), dtype=torch.bool, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    total.mul_(0.5)
    graph.begin_capture_to_if_node(flag)
    total.add_(step)
    graph.end_capture_to_conditional_node()
graph.replay()
if "fixed" not in sys.argv:
    del step  # fault
graph.replay()
print(total[0].item())
