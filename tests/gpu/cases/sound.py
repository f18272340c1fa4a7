"""Sound steps that tempt a checker into a false alarm."""

import collections
import dataclasses
import threading

import torch
from torch import nn

from workbench import Workload


def randn(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


def atomics():
    def step(values, bins):
        return torch.zeros(8, device="cuda").scatter_add_(0, bins, values)

    return step, (randn(200_000), torch.randint(8, (200_000,), device="cuda"))


def atomics_into_state():
    totals = torch.zeros(64, device="cuda", dtype=torch.float16)

    def step(values, bins):
        totals.index_add_(0, bins, values)

    return step, (randn(4096, dtype=torch.float16), torch.randint(64, (4096,), device="cuda"))


def non_finite_by_design():
    def step(x, mask):
        return x.log(), (x + mask).softmax(-1), 1 / x.relu()

    return step, (randn(16, 16), torch.full((16, 16), -torch.inf, device="cuda").triu(1))


def constant_outputs():
    table = randn(32)
    return lambda x: (x * 2, table, torch.zeros(4, device="cuda"), torch.ones_like(x), 3), (randn(32),)


def in_place_returning_nothing():
    def step(weights, gradient):
        weights.add_(gradient, alpha=-0.1)

    return step, (randn(64), randn(64))


def awkward_inputs():
    table = nn.Embedding(50, 8).cuda().requires_grad_(False)

    def step(transposed, expanded, ids, offsets, keep, options):
        bags = nn.functional.embedding_bag(ids, table.weight, offsets)
        return transposed @ expanded, bags, ids * keep, options["scale"] * options["by"]

    ids, offsets = torch.randint(50, (40,), device="cuda"), torch.tensor([0, 7, 20], device="cuda")
    return step, (randn(8, 16).t(), randn(1, 4).expand(8, 4), ids, offsets, ids > 20, {"scale": randn(3), "by": 2})


def nested_outputs():
    @dataclasses.dataclass
    class Result:
        top: tuple
        extra: dict

    pair = collections.namedtuple("pair", "low high")
    return lambda x: Result(x.topk(3), {"range": [pair(x.min(), x.max())], "none": None}), (randn(100),)


def batch_norm_training():
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Dropout2d(0.2)).cuda().train()
    return model, (randn(8, 3, 16, 16),)


def probabilities_and_tokens():
    def step(p, target):
        return nn.functional.binary_cross_entropy(p, target), torch.multinomial(p, 1)

    return step, (torch.rand(8, 32, device="cuda"), torch.rand(8, 32, device="cuda").round())


def conv_training_with_noise():
    model = nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Upsample(scale_factor=2, mode="bilinear"), nn.Conv2d(8, 3, 3)
    )
    optimizer = torch.optim.SGD(model.cuda().parameters(), lr=0.01, momentum=0.9)

    def step(x):
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = model(x).float().square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step, (randn(4, 3, 32, 32),)


def gpt2():
    import transformers

    config = transformers.GPT2Config(n_layer=4, n_embd=256, n_head=4, vocab_size=1000)
    model = transformers.GPT2LMHeadModel(config).to("cuda", torch.bfloat16).eval().requires_grad_(False)
    return model, (torch.randint(1000, (1, 32), device="cuda"),)


def harmless_host_state():
    log = {"calls": 0, "last": None}

    def step(x):
        log["calls"] += 1
        log["last"] = x.cos()
        return log["last"] + 1

    return step, (randn(64),)


def cache_that_runs_out():
    cache, position = torch.zeros(20, 8, device="cuda"), torch.zeros(1, dtype=torch.int64, device="cuda")
    calls = []  # host state that moves, so the check goes on past the cache's end

    def step(row):
        calls.append(1)
        cache.index_copy_(0, position, row)
        position.add_(1)
        return cache.sum(0), position

    return step, (randn(1, 8),)


def other_path_under_capture():
    weight = randn(256, 256, dtype=torch.bfloat16) / 16

    def step(x):
        if torch.cuda.is_current_stream_capturing():
            return (x[:, :128] @ weight[:128] + x[:, 128:] @ weight[128:]).float()
        return (x @ weight).float()

    return step, (randn(8, 256, dtype=torch.bfloat16),)


def unrelated_thread():
    def work():
        with torch.cuda.stream(work.stream):
            work.own.add_(1)

    work.stream, work.own = torch.cuda.Stream(), torch.zeros(64, device="cuda")
    spawn = threading.Event()  # out of the step's reach, as another part of a program would be
    spawn.work = work

    def step(x):
        thread = threading.Thread(target=spawn.work)
        thread.start()
        thread.join()
        return x + 1

    return step, (randn(64),)


def own_sampler_and_reference():
    def sampler():
        return (torch.randint(100, (1,), device="cuda"),)

    table = randn(100, 8)
    return Workload(
        lambda token: table[token], sampler(), sampler=sampler, reference=lambda t: table.index_select(0, t)
    )
