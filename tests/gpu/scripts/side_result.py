"""A side stream computes from a tensor that the graph reads. That is refilled, unless `fixed`, and so is an input."""

import sys
from concurrent.futures import ThreadPoolExecutor

import torch

x, weights = torch.ones(256, device="cuda"), torch.ones(256, device="cuda")
source, helper = weights if "fixed" in sys.argv else x, ThreadPoolExecutor(1)
helper.submit(torch.neg, x).result()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), capture_error_mode="relaxed"):
    y = x * weights
    negated = helper.submit(lambda: -source).result()  # fault
x.normal_()
graph.replay()
