"""Many shapes: which are recorded, the pool that they share, and the cache's bounds."""

import random

import pytest
import torch
from torch import nn

from tests.graphs.twins import replays, settled
from workbench.graphs import Cache, EagerWarning, Graphed, Policy
from workbench.graphs.build import context

pytestmark = pytest.mark.filterwarnings("error::workbench.graphs.EagerWarning")


def network(device):
    return nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8)).to(device).requires_grad_(False)


def pools(fast):
    return {entry.captured.program.capturers[0].pool for entry in fast.cache.entries.values() if entry.captured}


def test_rare_shapes_are_only_counted_and_settle_in_one_pool(device):
    fast, lengths = Graphed(model := network(device)), random.Random(0).choices(range(8, 129), k=80)
    requests = [torch.randn(length, 8, device=device) for length in lengths]
    for number in range(11):
        before = replays(fast)
        torch.testing.assert_close([fast(x) for x in requests], [model(x) for x in requests])
        assert number or not any(entry.plan for entry in fast.report().entries)
    assert replays(fast) - before == len(requests)
    assert (len(pools(fast)), fast.cache.evictions) == (1, 0)


def test_a_second_shape_is_graphed_sooner_and_still_verified(device):
    fast = Graphed(network(device))
    for _ in range(30):
        fast(torch.randn(4, 8, device=device))
    phases = []
    for _ in range(6):
        fast(torch.randn(5, 8, device=device))
        phases.append([entry.phase for entry in fast.report().entries if "[5, 8]" in entry.key])
    assert phases == [[], [], [], ["warming"], ["verifying"], ["graphed"]]


def test_a_kind_of_call_that_stays_eager_is_tried_ever_more_rarely(device):
    fast = Graphed(lambda x: x * x.sum().item())
    with pytest.warns(EagerWarning, match="hands a tensor's value"):
        for length in range(1, 12):
            for _ in range(30):
                fast(torch.ones(length, device=device))
    assert 1 <= len(fast.cache) <= 3


def test_a_shape_that_outgrows_the_pool_moves_all_to_a_larger_one(device, monkeypatch):
    monkeypatch.setattr(context, "_SMALL_POOL_BYTES", 0)
    fast = Graphed(model := network(device), Policy(warm_ups=2))
    inputs = [torch.randn(length, 8, device=device) for length in (4, 40, 44, 4)]
    counts = []
    for x in inputs:
        for _ in range(8):
            torch.testing.assert_close(fast(x), model(x))
        counts.append((len(fast.cache), len(pools(fast))))
    assert counts == [(1, 1), (1, 1), (2, 1), (3, 1)]


def test_borrowed_outputs_outlast_a_call_at_another_shape(device):
    fast = Graphed(model := network(device), Policy(warm_ups=2, borrow_outputs=True))
    short, long = (torch.randn(length, 8, device=device) for length in (2, 3))
    settled(settled(fast, short), long)
    torch.testing.assert_close([fast(long), fast(short)], [model(long), model(short)])


def test_the_cache_is_bounded_by_memory(device):
    fast = Graphed(torch.neg, Policy(warm_ups=2), Cache(max_bytes=4 * (101 + 102)))
    for length in (100, 101, 102):
        settled(fast, torch.ones(length, device=device))
    assert [entry.plan.inputs[0].nbytes // 4 for entry in fast.report().entries] == [101, 102]
    settled(fast, torch.ones(1000, device=device))
    assert len(fast.cache) == 1


def test_a_cache_that_is_too_small_does_not_go_on_capturing(device):
    fast, captures = Graphed(torch.neg, Policy(warm_ups=2), Cache(2)), set()
    for number in range(1200):
        fast(torch.ones(1 + number // 6 % 5, device=device))
        captures |= {entry.number for entry in fast.cache.entries.values() if entry.captures}
    assert len(captures) < 40  # and not one for each of the 200 runs
