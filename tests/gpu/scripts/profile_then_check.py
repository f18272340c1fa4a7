"""A profile, a check and another profile in one process. Each must see the GPU's work."""

import torch

import workbench


def build():
    return lambda x: x.sin() * 2, (torch.randn(64, device="cuda"),)


def profile():
    with torch.profiler.profile() as profiler:
        torch.ones(64, device="cuda").cos().sum().item()
    assert any("cos" in event.name and event.device_type.name == "CUDA" for event in profiler.events())


for _ in range(2):
    profile()
    result = workbench.check(build)
    assert (result.verdict, result.launches.in_graph) == ("sound", 2 * result.launches.replays), result
    waits_us = result.operations.query("role == 'in_graph'").start_us
    assert waits_us.between(0, 60e6).all(), waits_us
profile()
