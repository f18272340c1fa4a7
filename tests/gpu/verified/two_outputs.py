"""Two graphs give their results one name, and the first is replayed. With `fixed` each result is kept."""

import sys

import torch

torch.manual_seed(0)
x, graphs, results = torch.randn(64, device="cuda"), [torch.cuda.CUDAGraph() for _ in range(2)], []
for power, graph in enumerate(graphs, 2):
    with torch.cuda.graph(graph):
        result = x**power  # fault
    if "fixed" in sys.argv:
        results.append(result)
graphs[0].replay()
print((results[0] if results else result).tolist()[0])
