"""A replay may be launched before it is known to fit, but only where throwing it away leaves no trace."""

import pytest
import torch
from torch import nn

from tests.graphs.twins import same_story, settled
from workbench.graphs import Graphed, Policy


@torch.library.custom_op("test_early_launch::accumulate", mutates_args=())
def accumulate(total: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    total.data.add_(x)
    return x * 2


def launches_early(fast):
    (entry,) = fast.cache.entries.values()
    return entry.state.discardable


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_replay_begun_before_the_key_is_known_is_thrown_away_if_it_does_not_fit(device, mode):
    def story(wrap):
        model = nn.Sequential(nn.Linear(3, 3), nn.Dropout()).to(device).eval().requires_grad_(False)
        step = wrap(model)
        for index in range(40):
            x = torch.randn(1 if index == 16 else 2, 3, device=device)
            model.train(index == 10)
            if index == 28:
                model[0].weight = nn.Parameter(model[0].weight + 1, requires_grad=False)
            with torch.no_grad() if index == 22 else mode():
                result = step(x)
            yield result

    assert sum(entry.replays for entry in same_story(story)) > 20


def test_nothing_is_launched_on_a_weight_that_was_freed(device, monkeypatch):
    model, x = nn.Linear(3, 3).to(device).requires_grad_(False), torch.randn(2, 3, device=device)
    fast = settled(settled(Graphed(model), x), x)
    assert launches_early(fast)
    (entry,) = fast.cache.entries.values()
    monkeypatch.setattr(entry.captured.program, "run", lambda _: pytest.fail("the old graph was launched"))
    model.weight.untyped_storage().resize_(1 << 16)
    torch.testing.assert_close(fast(x), model(x))


def test_a_borrowed_output_may_be_the_next_argument(device):
    model, x = nn.Linear(1, 1).to(device).requires_grad_(False), torch.zeros(1, device=device)
    model.weight.fill_(1), model.bias.fill_(1)
    fast = Graphed(model, Policy(warm_ups=2, borrow_outputs=True))
    for index in range(12):
        model.train(index != 9)
        x = fast(x)
    assert x.item() == 12


def test_a_write_that_adds_only_zeros_at_first_takes_effect_once(device):
    def story(wrap):
        total, model = torch.zeros(1, device=device), nn.Identity()
        step = wrap(lambda x: accumulate(total, x) * (1 if model.training else 2))
        for index in range(12):
            model.train(index != 9)
            step(torch.full((1,), float(index > 6), device=device))
            yield total

    assert sum(entry.replays for entry in same_story(story)) == 7


def test_an_index_into_a_table_that_grew_never_reaches_the_old_one(device):
    def story(wrap):
        table = nn.Embedding(8, 4).to(device).requires_grad_(False)
        step = wrap(lambda time: table(time.long()))
        for index in range(14):
            if index == 8:
                table.weight.data = torch.randn(32, 4, device=device)
            yield step(torch.full((1,), 3.0 if index < 8 else 20.0, device=device))

    assert [entry.captures for entry in same_story(story)] == [1, 1]


def test_a_loss_that_asserts_on_its_input_is_not_launched_early(device):
    x = torch.rand(4, device=device)
    assert not launches_early(settled(Graphed(nn.functional.binary_cross_entropy), x, x.clone()))
