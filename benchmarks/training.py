"""Prints the seconds that 2,000 replays of a small transformer's training step take."""

import time

import torch
from torch import nn

REPLAYS = 2000

layer = nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True)
model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).cuda()
optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
batches = torch.randn(8, 8, 64, 256, device="cuda")
x = batches[0].clone()


def step() -> torch.Tensor:
    optimizer.zero_grad()
    loss: torch.Tensor = (model(x) - x.roll(1, 1)).square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()


side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    for _ in range(3):
        step()
with torch.cuda.graph(graph):
    loss = step()
torch.cuda.synchronize()
started = time.perf_counter()
for index in range(REPLAYS):
    x.copy_(batches[index % len(batches)])
    graph.replay()
torch.cuda.synchronize()
print(time.perf_counter() - started)
