"""A decorator graphs a sampler whose Triton kernel takes a seed. That is an int from Python unless `fixed`."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["seed"])
def add_noise(x, out, seed, stored_seed, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    tl.store(out + at, tl.load(x + at) + tl.randn(seed + tl.load(stored_seed), at))


class Graphed:
    def __init__(self, function):
        self.function, self.graph = function, None

    def __call__(self, x):
        if self.graph is None:
            self.x, self.graph = x.clone(), torch.cuda.CUDAGraph()
            self.function(self.x)
            with torch.cuda.graph(self.graph):
                self.y = self.function(self.x)
        self.x.copy_(x)
        self.graph.replay()
        return self.y.clone()


@Graphed
def sample(x):
    out = torch.empty_like(x)
    add_noise[(1,)](x, out, seed, stored_seed, SIZE=64)  # fault
    return out


torch.manual_seed(0)
seed, stored_seed = 0, torch.zeros((), dtype=torch.int32, device="cuda")
for _ in range(5):
    print(sample(torch.randn(64, device="cuda")).sum().item())
    if "fixed" in sys.argv:
        stored_seed += 1
    else:
        seed += 1
