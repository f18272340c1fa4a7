"""Two workers each replay a graph. The second updates its running total on a stream that is not capturing.

Give it the argument `fixed` for the repaired form. In a terminal: `workbench watch two_workers.py`.
"""

import os
import sys

import torch
import torch.multiprocessing as mp


def serve(rank, fixed, together):
    os.environ["RANK"] = str(rank)
    torch.manual_seed(rank)
    model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.Linear(256, 256)).cuda()
    x, total = torch.randn(8, 256, device="cuda"), torch.zeros(8, 256, device="cuda")
    statistics, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.no_grad():
        total.add_(model(x))
        with torch.cuda.graph(graph):
            y = model(x)
            with torch.cuda.stream(statistics if rank == 1 and not fixed else torch.cuda.current_stream()):
                total.add_(y)  # fault
    together.wait()
    for _ in range(12):
        x.normal_()
        graph.replay()
    print(f"rank {rank}: {total.sum().item():.3f}")


if __name__ == "__main__":
    mp.spawn(serve, ("fixed" in sys.argv, mp.get_context("spawn").Barrier(2)), nprocs=2)
