"""Two graphs share a pool, and are replayed in another order than they were captured in.

The second graph's output was given the memory of the first one's temporary, so the first now overwrites it.
"""

import sys

import torch

x, pool = torch.randn(1024, device="cuda"), torch.cuda.graph_pool_handle()
encode, decode = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
with torch.cuda.graph(encode, pool):
    code = (x * 3).sin()
with torch.cuda.graph(decode, pool):
    picture = x.cos()


def broken():
    decode.replay()
    encode.replay()
    print((picture + code).sum().item())  # fault


def repaired():
    decode.replay()
    kept = picture.clone()
    encode.replay()
    print((kept + code).sum().item())


if __name__ == "__main__":
    repaired() if "fixed" in sys.argv else broken()
