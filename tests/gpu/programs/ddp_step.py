"""Sound, under torchrun with one rank: a whole DistributedDataParallel step is captured, with NCCL's all-reduce."""

import os

import torch
import torch.distributed as dist
from torch import nn

os.environ |= {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "0", "NCCL_SOCKET_IFNAME": "lo"}
dist.init_process_group("nccl")
side = torch.cuda.Stream()
with torch.cuda.stream(side):
    layers = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 36, 10))
    model = nn.parallel.DistributedDataParallel(layers.cuda())
    optimizer = torch.optim.Adam(model.parameters(), capturable=True)
    x, labels = torch.randn(8, 3, 8, 8, device="cuda"), torch.randint(10, (8,), device="cuda")


def step():
    loss = nn.functional.cross_entropy(model(x), labels)
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    return loss.detach()


with torch.cuda.stream(side):
    for _ in range(11):
        optimizer.zero_grad()
        loss = step()
torch.cuda.synchronize()
optimizer.zero_grad()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss = step()
for _ in range(20):
    x.copy_(torch.randn_like(x))
    graph.replay()
print(loss.item())
del graph
dist.destroy_process_group()
