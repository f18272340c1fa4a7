"""A runner in a reference cycle is dropped, and collected during the next capture. `fixed` collects it before."""

import gc
import sys

import torch


class Runner:
    def __init__(self, x):
        self.run, self.graph = self.replay, torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.y = x * 2

    def replay(self):
        self.graph.replay()


x = torch.ones(64, device="cuda")
gc.disable()
old = Runner(x)
old.run()
graph = torch.cuda.CUDAGraph()
if "fixed" in sys.argv:
    old = None
    gc.collect()
with torch.cuda.graph(graph):
    old = None
    gc.collect()  # fault
    y = x + 1
graph.replay()
