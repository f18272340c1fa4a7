"""A whole training step under autocast, in main(). The loss's weight is annealed, as a float unless `fixed`."""

import sys

import torch
from torch import nn


def main():
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout(0.1), nn.Flatten(), nn.Linear(288, 4)
    ).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), capturable=True)
    images, labels = torch.randn(8, 3, 8, 8, device="cuda"), torch.randint(4, (8,), device="cuda")
    weight = torch.zeros((), device="cuda") if "fixed" in sys.argv else 0.0

    def step():
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            logits = model(images)
        loss = nn.functional.cross_entropy(logits.float(), labels) + weight * logits.square().mean()  # fault
        loss.backward()
        optimizer.step()
        return loss.detach()

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
        torch.cuda.synchronize()
        graph.capture_begin()
        loss = step()
        graph.capture_end()
    for index in range(40):
        if index >= 17:
            weight += 0.05
        images.normal_()
        graph.replay()
    print(f"{loss.item():.2f}", torch.rand(1, device="cuda").item())


main()
