"""Whatever is changed on the host between calls, and in whatever order, each call gives what eager gives."""

import warnings

import torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from torch import nn

from tests.graphs.twins import same_story

SETTINGS = {"gain": 1.0}


class Model(nn.Module):
    offset = 0.0

    def __init__(self):
        super().__init__()
        self.layers, self.norm = nn.ModuleList([nn.Linear(3, 3)]), nn.LayerNorm(3)
        self.adapters = nn.ModuleDict({name: nn.Linear(3, 3) for name in "ab"})
        self.active, self.temperature, self.shifts, self.mask, self.hooks, self.seen = ["a"], 1.0, [], None, [], 0

    def forward(self, x):
        for layer in self.layers:
            x = layer(x).tanh()
        x = self.norm(x + sum(self.adapters[name](x) for name in self.active))
        if self.mask is not None:
            x = x * self.mask
        self.last = x.detach() + 1
        return nn.functional.dropout(x, 0.5, self.training) / self.temperature * SETTINGS["gain"] + sum(self.shifts)


def toggle_hook(model, module, n):
    if model.hooks and n % 2:
        model.hooks.pop().remove()
    else:
        model.hooks.append(module.register_forward_hook(lambda _, __, y: y * (n + 0.5)))


def toggle_layer(model, n):
    if len(model.layers) > 1:
        del model.layers[-1]
    else:
        model.layers.append(nn.Linear(3, 3).to(model.norm.weight.device))


CHANGES = [
    lambda model, optimiser, n: None,
    lambda model, optimiser, n: setattr(model, "seen", model.seen + n),
    lambda model, optimiser, n: setattr(model, "temperature", 1.0 + n),
    lambda model, optimiser, n: setattr(model.norm, "eps", 10.0**-n),
    lambda model, optimiser, n: setattr(model, "active", [["a"], ["b"], ["a", "b"]][n]),
    lambda model, optimiser, n: model.active.reverse() if n else model.active.append("b"),
    lambda model, optimiser, n: model.shifts.append(n) if n else model.shifts.clear(),
    lambda model, optimiser, n: setattr(model, "mask", torch.rand_like(model.norm.bias) if n else None),
    lambda model, optimiser, n: model.train(bool(n)),
    lambda model, optimiser, n: SETTINGS.update(gain=1.0 + n),
    lambda model, optimiser, n: toggle_hook(model, model.norm, n),
    lambda model, optimiser, n: toggle_layer(model, n),
    lambda model, optimiser, n: setattr(model.norm.weight, "data", model.norm.weight.data + n),
    lambda model, optimiser, n: model.norm.bias.requires_grad_(bool(n)),
    lambda model, optimiser, n: optimiser.param_groups[0].update(lr=0.01 * n),
    lambda model, optimiser, n: optimiser.param_groups[0].update(momentum=0.4 * n),
    lambda model, optimiser, n: model.zero_grad(bool(n)),
]
SCRIPTS = st.lists(
    st.tuples(st.sampled_from(range(len(CHANGES))), st.integers(0, 2), st.sampled_from([1, 5])), min_size=3, max_size=5
)


@settings(max_examples=15, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(script=SCRIPTS, trains=st.booleans())
@example(script=[(index, 1, 5) for index in range(len(CHANGES))], trains=True)
def test_calls_between_random_host_changes_give_eagers_results(device, script, trains):
    def story(wrap):
        SETTINGS["gain"] = 1.0
        model = Model().to(device).eval()
        optimiser = torch.optim.SGD(model.parameters(), 0.01)

        def train(x):
            optimiser.zero_grad()
            (loss := model(x).square().mean()).backward()
            optimiser.step()
            return loss.detach()

        step = wrap(train if trains else torch.no_grad()(model))
        for change, n, calls in [(0, 0, 5), *script]:
            CHANGES[change](model, optimiser, n)
            for _ in range(calls):
                result = step(torch.randn(2, 3, device=device))
                yield result, model.last, [(each.detach(), each.grad) for each in model.parameters()]

    with warnings.catch_warnings(action="ignore"):
        entries = same_story(story)
    assert any(entry.replays for entry in entries)
    assert not [entry.reason for entry in entries if entry.reason]
