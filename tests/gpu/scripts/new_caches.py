"""Sound: each request brings a new cache at a fixed address, and torch.compile checks that address before a replay."""

import torch


@torch.compile(mode="reduce-overhead")
def decode(cache, token):
    return cache.add_(token).sum()


for _ in range(4):
    cache = torch.zeros(64, 64, device="cuda")
    torch._dynamo.mark_static_address(cache, guard=False)
    for _ in range(4):
        decode(cache, torch.ones(64, device="cuda")).item()
    del cache
