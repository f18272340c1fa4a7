"""Under torch's cudaMallocAsync backend, an input is replaced after capture. With `fixed` it is copied into."""

import os
import sys

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"

import torch

x = torch.ones(512, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = (x * 2).sin()
graph.replay()
if "fixed" in sys.argv:
    x.copy_(torch.zeros(512, device="cuda"))
else:
    x = torch.zeros(512, device="cuda")  # fault
graph.replay()
torch.cuda.synchronize()
