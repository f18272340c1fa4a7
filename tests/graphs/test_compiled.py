"""Code from `torch.compile` runs none of the model's Python. A change on the host is noticed all the same."""

import collections
import enum
import functools
import types
import warnings
import weakref

import pytest
import torch
from torch import nn

from tests.graphs.test_host_changes import WAYS, Options, with_references
from tests.graphs.twins import compiled, same_story, settled
from workbench.graphs import EagerWarning, Graphed, Policy
from workbench.graphs.cuda import dynamo_guards
from workbench.graphs.optrace.eager_functions import active
from workbench.graphs.state.tracer import paused

pytestmark = pytest.mark.filterwarnings("error::workbench.graphs.EagerWarning")

CALLS = 8
SETTINGS = types.SimpleNamespace(scale=2.0)


@pytest.mark.parametrize("way", [way for way in WAYS if way != "format"])  # which torch 2.14 fails to compile
def test_compiled_code_is_followed_however_it_reads_a_value(device, way):
    read, write = WAYS[way]
    own, x = with_references(Options()), torch.ones(2, device=device)
    step = compiled(lambda x: x * read(own))
    with warnings.catch_warnings(action="ignore"):
        fast = Graphed(step, Policy(warm_ups=2))
        for _ in range(CALLS):
            fast(x)
        write(own, 3.0)
        try:
            assert [fast(x)[0].item() for _ in range(CALLS)] == [step(x)[0].item()] * CALLS
        finally:
            write(own, 1.0)
            read(own)
    if way != "default dtype":  # whose host tensor has the capture watched, and so compiled again
        assert fast.report().entries[0].replays, fast.explain()


def scaled_by(factor):
    def scale(x):
        return x * factor

    return scale


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.LayerNorm(4)])
        self.twin, self.scale, self.flag, self.calls = self.layers[0], scaled_by(2.0), True, 0
        self.requires_grad_(False)

    def factor(self):
        return SETTINGS.scale + hasattr(self, "more")

    def forward(self, x):
        sign = 1 if self.flag else -1
        torch._dynamo.graph_break()
        for layer in self.layers:
            x = layer(x)
        return self.scale(self.twin(x)) * self.factor() * sign


CHANGES = {
    "an attribute of a layer": lambda model, _: setattr(model.layers[1], "eps", 1.0),
    "a global that a method reads": lambda _, patch: patch.setattr(SETTINGS, "scale", 3.0),
    "a closure": lambda model, _: setattr(model.scale.__closure__[0], "cell_contents", 3.0),
    "a new attribute": lambda model, _: setattr(model, "more", None),
    "a method of its own": lambda model, _: setattr(model, "factor", lambda: 7.0),
    "a new layer": lambda model, _: model.layers.append(nn.ReLU()),
    "a shared layer": lambda model, _: setattr(model, "twin", nn.Tanh()),
    "a parameter": lambda model, _: setattr(model.twin, "bias", nn.Parameter(model.twin.bias + 1, False)),
    "a value before any operator": lambda model, _: setattr(model, "flag", False),
    "a hook, and a reset": lambda model, _: (
        model.layers[1].register_forward_hook(lambda *given: given[-1] + 1),
        torch.compiler.reset(),
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_compiled_model_gets_a_new_graph_and_a_counter_does_not(device, change):
    def story(wrap):
        model, x = Model().to(device), torch.randn(2, 4, device=device)
        step = wrap(compiled(model))
        with pytest.MonkeyPatch.context() as patch:
            before = [step(x) for model.calls in range(CALLS)]
            CHANGES[change](model, patch)
            after = [step(x) for model.calls in range(CALLS)]
        assert not torch.equal(before[-1], after[0])
        return before + after

    assert [entry.phase for entry in same_story(story)] == ["graphed"] * 2


Kind = enum.Enum("Kind", "ONLY")


def hooked(own, *, at_root):
    model = nn.Sequential(nn.Identity())
    (model if at_root else model[0]).register_forward_hook(lambda *given: given[-1] * own.scale)
    return model


def looked_up(own, key):
    table = {key: lambda x: x * own.scale}
    return lambda x: table[key](x)


def queued(own):
    queue = collections.deque([lambda x: x * own.scale])
    return lambda x: queue[0](x)


def proxied(own):
    proxy = weakref.proxy(own)
    return lambda x: x * proxy.scale


STEPS = {
    "a layer's hook": functools.partial(hooked, at_root=False),
    "the model's hook": functools.partial(hooked, at_root=True),
    "a table by dtype": functools.partial(looked_up, key=torch.float32),
    "a table by enum": functools.partial(looked_up, key=Kind.ONLY),
    "a queue": queued,
    "a weak proxy": proxied,
    "a wrapper that only returns it": lambda own: torch.no_grad()(lambda x: (x + 1, own.scale)),
    "a partial that only returns it": lambda own: functools.partial(lambda own, x: (x + 1, own.scale), own),
}


@pytest.mark.parametrize("way", STEPS)
def test_a_value_that_compiled_code_reaches_by_a_long_way_is_followed(device, way):
    def story(wrap):
        own, x = Options(), torch.ones(2, device=device)
        step = wrap(compiled(STEPS[way](own)))
        return [step(x) for own.scale in [2.0] * CALLS + [3.0] * CALLS]

    assert [entry.phase for entry in same_story(story)] == ["graphed"] * 2


def test_so_is_a_parameter_whose_guard_was_switched_off(device):
    def story(wrap):
        model, x = nn.Linear(2, 2).to(device).requires_grad_(False), torch.ones(2, device=device)
        step = wrap(compiled(model, guard_filter_fn=torch.compiler.skip_guard_on_all_nn_modules_unsafe))
        return [step(x) for model.bias in [model.bias] * CALLS + [nn.Parameter(x * 2, False)] * CALLS]

    assert [entry.phase for entry in same_story(story)] == ["graphed"] * 2


def test_so_is_the_compilers_stance(device):
    step, x = compiled(lambda x: x * (2 if torch.compiler.is_compiling() else 3)), torch.ones(2, device=device)
    fast = settled(Graphed(step, Policy(warm_ups=2)), x)
    with torch.compiler.set_stance("force_eager"):
        assert fast(x)[0] == 3
        assert settled(fast, x)(x)[0] == 3
    assert fast(x)[0] == 2


def test_code_that_is_compiled_during_a_capture_still_runs_afterwards(device):
    """As with transformers, which gives its layers another mask while it is captured."""
    inner, x = compiled(lambda x, factor: x * 2 * bool(factor)), torch.ones(2, device=device)

    def is_capturing():
        with paused():
            return "Capture" in type(active.recorder).__name__

    fast = Graphed(lambda x: inner(x, 1 + is_capturing()), Policy(warm_ups=2))
    with pytest.warns(EagerWarning):
        assert [fast(x)[0] for _ in range(CALLS)] == [2] * CALLS
    assert inner(x, 2)[0] == 2


def test_a_whole_number_that_the_compiler_keeps_symbolic_is_followed(device):
    def story(wrap):
        own, x = types.SimpleNamespace(count=3), torch.ones(8, device=device)
        step = wrap(compiled(lambda x: x[: own.count] * own.count, dynamic=True))
        return [step(x) for own.count in [3] * CALLS + [5] * CALLS]

    assert [entry.phase for entry in same_story(story)] == ["graphed"] * 2


def test_a_compiled_optimiser_is_given_another_rate(device):
    def story(wrap):
        weight = nn.Parameter(torch.ones(4, device=device))
        weight.grad = torch.ones_like(weight)
        optimiser = torch.optim.SGD([weight], lr=0.5, momentum=0.5)
        step = wrap(compiled(lambda: optimiser.step()))
        for optimiser.param_groups[0]["lr"] in [0.5] * CALLS + [0.25] * CALLS:
            step()
            yield weight.detach()

    assert [entry.phase for entry in same_story(story)][-2:] == ["graphed"] * 2


def test_compiled_code_whose_guards_cannot_be_read_stays_eager(device, monkeypatch):
    step, x = compiled(lambda x: x * SETTINGS.scale), torch.ones(2, device=device)
    settled(Graphed(step, Policy(warm_ups=2)), x)
    monkeypatch.setattr(dynamo_guards, "original_of", lambda _: None)
    fast = Graphed(step, Policy(warm_ups=2))
    with pytest.warns(EagerWarning, match="kept no guards"):
        assert [fast(x)[0] for _ in range(CALLS)] == [2] * CALLS
