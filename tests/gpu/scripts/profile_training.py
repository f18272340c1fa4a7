"""Profiles a training loop as its author would: `profile_training.py eager|graphed OUT.json`."""

import sys

import torch

from experiments.models.training_step import build

step, (x, labels) = build()
batch = x.cpu()


def load():
    x.copy_(batch)


def log(loss):
    return loss.item()


def eager():
    return step(x, labels)


def graphed():
    graph.replay()
    return static_loss


with torch.cuda.stream(torch.cuda.Stream()):
    for _ in range(3):
        eager()
torch.cuda.synchronize()
schedule = torch.profiler.schedule(wait=0, warmup=2, active=5, repeat=1)
if sys.argv[1] == "graphed":
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        static_loss = eager()
with torch.profiler.profile(schedule=schedule, with_stack=True, record_shapes=True) as profile:
    for _ in range(7):
        load()
        log(graphed() if sys.argv[1] == "graphed" else eager())
        profile.step()
profile.export_chrome_trace(sys.argv[2])
