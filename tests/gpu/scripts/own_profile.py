"""The program profiles itself twice, and drops a launch during one profile unless `fixed`."""

import sys

import torch

x, y = torch.ones(2, 1024, device="cuda")
x.sin()
for _ in range(2):
    with torch.profiler.profile() as profile:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            x.cos_()
            with torch.cuda.stream(torch.cuda.current_stream() if "fixed" in sys.argv else torch.cuda.default_stream()):
                y.add_(x)  # fault
        graph.replay()
        torch.cuda.synchronize()
    kernels = [event for event in profile.events() if "cos" in event.name and event.device_type.name == "CUDA"]
    assert len(kernels) == 1 and 0.3 < kernels[0].device_time < 100, kernels
    x.tan()
    graph.replay()
    torch.cuda.synchronize()
