"""A cache in a MemPool of its own is replaced after capture. With `fixed` it is copied into."""

import sys

import torch

pool, x = torch.cuda.MemPool(), torch.ones(256, device="cuda")
with torch.cuda.use_mem_pool(pool):
    cache = torch.zeros(256, device="cuda")
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    y = x + cache
if "fixed" in sys.argv:
    cache.copy_(x)
else:
    cache = x.clone()  # fault
graph.replay()
torch.cuda.synchronize()
