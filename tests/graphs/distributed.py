"""One rank of a small job: python -m tests.graphs.distributed DEVICE RANK RANKS FOLDER. It writes what it saw there."""

import datetime
import json
import os
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

from tests.graphs.stand_in import CpuBackend
from workbench.graphs import Graphed, Policy

PAIRED = ("broadcast_buffers", "find_unused_parameters", "gradient_as_bucket_view")


def model(device):
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8)).to(device)


def training(network, reduce=lambda: None):
    optimiser = torch.optim.SGD(network.parameters(), 0.1)

    def step(x):
        optimiser.zero_grad()
        loss = network(x).square().mean()
        loss.backward()
        reduce()
        optimiser.step()
        return loss.detach()

    return step


def between(device, wait=False):
    def step(x):
        y = x.sin()
        work = dist.all_reduce(y, async_op=wait)
        if wait:
            work.wait()
        return y * 2

    return step


def by_hand(device):
    network = model(device)
    return training(network, lambda: [dist.all_reduce(parameter.grad) for parameter in network.parameters()])


def fsdp(device):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    return training(fully_shard(model(device), mesh=init_device_mesh(device, (dist.get_world_size(),))))


def outcome(build, device, policy):
    results = []
    for wrap in (lambda step: step, lambda step: Graphed(step, policy)):
        torch.manual_seed(0)
        step = wrap(build(device))
        torch.manual_seed(1 + dist.get_rank())
        results.append(torch.stack([step(torch.randn(4, 8, device=device)).clone() for _ in range(20)]))
    entry = step.report().entries[-1]
    breaks = [entry.plan.trace.ops[each.start].family for each in entry.plan.breaks] if entry.plan else []
    seen = {"equal": torch.allclose(*results), "phase": entry.phase, "reason": entry.reason, "breaks": breaks}
    return seen | {"regions": len(entry.plan.regions) if entry.plan else 0}


class Unused(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.spare = nn.Sequential(model("cpu"), nn.BatchNorm1d(8), nn.Dropout(0.2)), nn.Linear(8, 8)

    def forward(self, x):
        return self.body(x)


def ddp_round_the_transform(device, **options):
    """Every other step accumulates without a reduction."""
    results = []
    for wrap in (lambda network: network, Graphed):
        torch.manual_seed(0)
        inner = wrap((Unused() if options.get("find_unused_parameters") else Unused().body).to(device))
        network = nn.parallel.DistributedDataParallel(inner, **options)
        optimiser = torch.optim.SGD(network.parameters(), 0.1, 0.9)
        torch.manual_seed(1 + dist.get_rank())
        for _ in range(40):
            with network.no_sync():
                network(torch.randn(4, 8, device=device)).square().mean().backward()
            network(torch.randn(4, 8, device=device)).sin().mean().backward()
            optimiser.step()
            optimiser.zero_grad()
        results.append(torch.cat([each.flatten() for each in network.state_dict().values()]))
    (entry,) = inner.report().entries
    replays = [each.replays for each in (entry, *entry.backward)]
    weights = sum(each.sum().item() for each in network.parameters())
    return {"equal": torch.allclose(*results, atol=1e-5), "replays": replays, "weights": weights}


def main(device, rank, ranks, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    Policy.keep_faster = False
    store, limit = dist.FileStore(f"{folder}/store", ranks), datetime.timedelta(seconds=60)
    dist.init_process_group("gloo" if device == "cpu" else "nccl", None, limit, ranks, rank, store)
    cases = {
        "between": (between, None),
        "waited": (lambda device: between(device, wait=True), None),
        "by hand": (by_hand, None),
        "ddp": (lambda device: training(nn.parallel.DistributedDataParallel(model(device))), None),
        "fsdp": (fsdp, None),
    }
    if device == "cpu":
        Graphed._backend = CpuBackend()
    else:
        cases["captured"] = by_hand, Policy(capture_collectives=True)
    seen = {}
    for name, (build, policy) in cases.items():
        seen[name] = outcome(build, device, policy)
        print(name, seen[name], flush=True)
    for option in PAIRED:
        seen[option] = ddp_round_the_transform(device, **{option: True})
    Path(folder, f"{rank}.json").write_text(json.dumps(seen))
    dist.barrier()
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
