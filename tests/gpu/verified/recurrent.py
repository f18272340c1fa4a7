"""A streaming LSTM keeps its state in a dict of tuples, and replaces it. With `fixed` it copies into it."""

import sys

import torch

torch.manual_seed(0)
torch.set_grad_enabled(False)
cell, frame = torch.nn.LSTMCell(8, 16).cuda(), torch.randn(1, 8, device="cuda")
start = torch.zeros(1, 16, device="cuda"), torch.zeros(1, 16, device="cuda")
streams = {"microphone": start}


def listen(name):
    new = cell(frame, streams[name])
    if "fixed" in sys.argv:
        torch._foreach_copy_(streams[name], new)
    else:
        streams[name] = new  # fault
    return new[0].mean()


cell(frame)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    level = listen("microphone")
for _ in range(6):
    frame.normal_()
    graph.replay()
    print(level.item())
