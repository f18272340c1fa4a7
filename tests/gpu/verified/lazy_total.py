"""A meter makes its buffer at first use, which is inside the capture. With `fixed` it has been used before."""

import sys

import torch


class Meter:
    total = None

    def add(self, values):
        if self.total is None:
            self.total = torch.empty_like(values)  # fault
        self.total += values


torch.manual_seed(0)
x, meter, graph = torch.randn(2048, device="cuda"), Meter(), torch.cuda.CUDAGraph()
if "fixed" in sys.argv:
    meter.add(x)
with torch.cuda.graph(graph):
    meter.add((x * 3).sin())
meter.total.zero_()
for _ in range(4):
    x.normal_()
    graph.replay()
print(meter.total.sum().item())
