"""A spawned worker captures in training mode, and evaluates with that graph. With `fixed` it has one for each mode."""

import sys

import torch
import torch.multiprocessing as mp


def capture(function, x):
    function(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        return graph, function(x)  # fault


@torch.no_grad()
def work(fixed):
    torch.manual_seed(0)
    model, x = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout()).cuda(), torch.randn(4, 8, device="cuda")
    training = capture(model, x)
    evaluating = capture(model.eval(), x) if fixed else training
    for mode, (graph, y) in ((True, training), (False, evaluating), (True, training)):
        model.train(mode)
        graph.replay()
        print(y.sum().item())


if __name__ == "__main__":
    (worker := mp.get_context("spawn").Process(target=work, args=("fixed" in sys.argv,))).start()
    worker.join()
