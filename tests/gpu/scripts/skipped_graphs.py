"""torch.compile is asked for graphs and makes none, since the function changes its input. `partly` gets some."""

import sys

import torch

weight = torch.randn(64, 64, device="cuda")


def accumulate(total, x):
    total.add_(x @ weight)  # fault
    return total.relu()


def through_the_host(total, x):
    y = (x @ weight).relu()
    y = y.cpu().cumsum(0).cuda()  # partly
    return total + y @ weight


step = torch.compile(through_the_host if "partly" in sys.argv else accumulate, mode="reduce-overhead")
total, x = torch.zeros(8, 64, device="cuda"), torch.randn(8, 64, device="cuda")
with torch.no_grad():
    for _ in range(8):
        step(total, x).sum().item()
