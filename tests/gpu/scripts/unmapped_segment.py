"""With expandable segments, a table is freed and unmapped, and its addresses go to another. `fixed` keeps it."""

import os
import sys

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

import torch

x = torch.ones(8, device="cuda")
table = torch.ones(1 << 24, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x + table[:8]
graph.replay()
torch.cuda.synchronize()
kept = [table] if "fixed" in sys.argv else []
table = None  # fault
torch.cuda.empty_cache()
other = torch.zeros(1 << 24, device="cuda")
graph.replay()
