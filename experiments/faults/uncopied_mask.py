"""A wrapper copies one argument into its static input, and forgets the other.

The first call is right, since the static mask began as a copy of that call's.
"""

import sys

import torch

requests = torch.rand(4, 2, 128, device="cuda")
scores, mask = (each.clone() for each in requests[0])
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    masked = scores * (mask > 0.5)


def broken(new_scores, new_mask):
    scores.copy_(new_scores)
    graph.replay()  # fault
    return masked.sum().item()


def repaired(new_scores, new_mask):
    scores.copy_(new_scores)
    mask.copy_(new_mask)
    graph.replay()
    return masked.sum().item()


if __name__ == "__main__":
    print([(repaired if "fixed" in sys.argv else broken)(*request) for request in requests])
