"""Results are downloaded on a stream of their own, which waits for the replay only if `fixed`."""

import sys

import torch

torch.manual_seed(0)
x, host = torch.randn(4096, device="cuda"), torch.zeros(4096).pin_memory()
downloads, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    y = x.cumsum(0).tanh()
for _ in range(5):
    x.normal_()
    graph.replay()  # fault
    done = torch.cuda.current_stream().record_event()
    if "fixed" in sys.argv:
        downloads.wait_event(done)
    with torch.cuda.stream(downloads):
        host.copy_(y, non_blocking=True)
    torch.cuda.synchronize()
