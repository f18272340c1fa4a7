"""The very next call after a change on the host gives eager's result, and later ones are fast again."""

import array
import contextvars
import dataclasses
import functools
import logging
import operator
import os
import threading
import types
import warnings
import weakref

import numpy as np
import pytest
import torch
import torch.compiler.config
from torch import nn

from tests.graphs import twins
from tests.graphs.twins import replays, same_story, settled, traced_by
from workbench.graphs import EagerWarning, Graphed, Policy, admission
from workbench.graphs.state import functions

SCALE = 1.0
VARIABLE = contextvars.ContextVar("scale", default=1.0)
LOGGER = logging.getLogger(__name__)
QUICK = Policy(warm_ups=2)


@dataclasses.dataclass(slots=True, weakref_slot=True)
class Slotted:
    scale: float = 1.0


class Options:
    shared = 1.0

    def __init__(self):
        self.scale, self.scale_2, self.items, self.table, self.flags = 1.0, 1.0, [1.0], {"a": 1.0}, set()
        self.array, self.local, self.slotted, self.parts = np.ones(2), threading.local(), Slotted(), [Slotted()]
        self.local.scale, self.function = 1.0, functools.partial(operator.mul, 1.0)

        self.space, self.pair, self.buffer = types.SimpleNamespace(scale=1.0), {0: 1, 1: 2}, array.array("f", [1])

    @property
    def doubled(self):
        return self.scale * 2

    def method(self):
        return self.scale


def by_default(options=types.SimpleNamespace(scale=1.0)):  # noqa: B008
    return options.scale


def scale(own, value):
    own.scale = value


def nested(own):
    return (
        own.items[0]
        if own.flags
        else own.table.get(
            "missing",
            own.scale,
        )
    )


def by_locals(own):
    total = 0
    for name, value in locals().items():
        total += value.scale if name == "own" else 0
    return total


def matched(own):
    match own:
        case Options(scale=1.0):
            return 1
    return 2


def imported(_):
    from tests.graphs.twins import CALLS

    return CALLS


# How the step reads a number, and how the number is set.
WAYS = {
    "attribute": (lambda own: own.scale, scale),
    "property": (lambda own: own.doubled, scale),
    "method": (lambda own: own.method(), scale),
    "over several lines": (nested, scale),
    "either object": (lambda own: (own.slotted if own.flags else own).scale, scale),
    "result of a call": (lambda own: (lambda: own)().scale, scale),
    "getattr": (lambda own, n=2: getattr(own, f"scale_{n}"), lambda own, v: setattr(own, "scale_2", v)),
    "computed name": (lambda own: getattr(own, "SCALE".lower()), scale),
    "attrgetter": (lambda own: operator.attrgetter("scale")(own), scale),
    "vars": (lambda own: sum(v for v in vars(own).values() if type(v) is float), scale),
    "absent": (
        lambda own: getattr(own, "new", 1.0),
        lambda own, v: delattr(own, "new") if v == 1 else setattr(own, "new", v),
    ),
    "class": (lambda own: type(own).shared, lambda own, v: setattr(Options, "shared", v)),
    "shadowed": (
        lambda own: own.shared,
        lambda own, v: delattr(own, "shared") if v == 1 else setattr(own, "shared", v),
    ),
    "slots": (lambda own: own.slotted.scale, lambda own, v: scale(own.slotted, v)),
    "comprehension": (lambda own: sum([part.scale for part in own.parts]), lambda own, v: scale(own.parts[0], v)),
    "thread-local": (lambda own: own.local.scale, lambda own, v: scale(own.local, v)),
    "append": (lambda own: sum(own.items), lambda own, v: own.items.pop() if v == 1 else own.items.append(v)),
    "equal list": (lambda own: own.items[-1], lambda own, v: setattr(own, "items", [v])),
    "dict": (lambda own: own.table["a"], lambda own, v: own.table.update(a=v)),
    "new key": (
        lambda own: 1 + ("b" in own.table),
        lambda own, v: own.table.pop("b") if v == 1 else own.table.update(b=v),
    ),
    "set": (lambda own: 1 + len(own.flags), lambda own, v: own.flags.symmetric_difference_update({0})),
    "array": (lambda own: float(own.array[1]), lambda own, v: own.array.fill(v)),
    "global": (lambda own: SCALE, lambda own, v: globals().update(SCALE=v)),
    "default argument": (lambda own: by_default(), lambda own, v: scale(by_default.__defaults__[0], v)),
    "environment": (
        lambda own: float(os.environ.get("TEST_SCALE", 1)),
        lambda own, v: os.environ.pop("TEST_SCALE") if v == 1 else os.environ.update(TEST_SCALE=str(v)),
    ),
    "context variable": (lambda own: VARIABLE.get(), lambda own, v: VARIABLE.set(v)),
    "weak reference": (lambda own: own.weak().scale, lambda own, v: scale(own.parts[0], v)),
    "cached getter": (lambda own: own.cached().scale, lambda own, v: scale(own.cached(), v)),
    "closure of another function": (
        lambda own: own.getter.__closure__[0].cell_contents.scale,
        lambda own, v: scale(own.getter(), v),
    ),
    "logger's level": (
        lambda own: 1 + LOGGER.level,
        lambda own, v: LOGGER.setLevel(0 if v == 1 else LOGGER.getEffectiveLevel()),
    ),
    "locals()": (by_locals, scale),
    "pattern": (matched, scale),
    "format": (lambda own: float("{0.scale}".format(own)), scale),  # noqa: UP030, UP032
    "namespace": (lambda own: 1 + (own.space == types.SimpleNamespace(scale=1.0)), lambda own, v: scale(own.space, v)),
    "order": (
        lambda own: next(iter(own.pair.values())),
        lambda own, v: own.pair.update({int(v) % 3: own.pair.pop(v % 3)}),
    ),
    "buffer": (lambda own: own.buffer[0], lambda own, v: own.buffer.__setitem__(0, v)),
    "globals()": (lambda own: globals()["SCALE"], lambda own, v: globals().update(SCALE=v)),
    "import": (imported, lambda own, v: setattr(twins, "CALLS", int(20 * v))),
    "cleared cache": (lambda own: own.memo(), lambda own, v: (scale(own, v), own.memo.cache_clear())),
    "weak dict": (lambda own: own.weights[own], lambda own, v: own.weights.update({own: v})),
    "default dtype": (
        lambda own: torch.ones(()).element_size(),
        lambda own, v: torch.set_default_dtype(torch.float32 if v == 1 else torch.float64),
    ),
}


def with_references(own):
    hidden = Slotted()
    own.weak, own.cached = weakref.ref(own.parts[0]), functools.cache(Slotted)
    own.memo, own.weights = functools.cache(own.method), weakref.WeakKeyDictionary({own: 1.0})
    own.getter = lambda: hidden
    return own


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.filterwarnings("error::workbench.graphs.EagerWarning")
def test_a_value_is_followed_however_it_is_read_and_its_old_graph_is_used_again(device, way):
    read, write = WAYS[way]
    own, x = with_references(Options()), torch.ones(2, device=device)
    fast, before = settled(Graphed(lambda x: x * read(own), QUICK), x), read(own)
    write(own, 3.0)
    try:
        assert [fast(x)[0].item() for _ in range(5)] == [read(own)] * 5 != [before] * 5
    finally:
        write(own, 1.0)
        read(own)
    assert fast(x)[0] == before
    assert [(entry.captures, entry.replays) for entry in fast.report().entries] == [(1, 1), (1, 2)]


@pytest.mark.parametrize("in_place", [True, False], ids=["read in place", "asked of Python"])
@pytest.mark.parametrize("part", functions.FUNCTION_PARTS)
@pytest.mark.filterwarnings("error::workbench.graphs.EagerWarning")
def test_a_function_that_is_given_other_code_or_defaults_is_noticed(device, monkeypatch, part, in_place):
    def step(x, factor=2.0, *, term=1.0):
        return x * factor + term

    def other(x, factor=3.0, *, term=5.0):
        return x * factor - term

    if not in_place:
        monkeypatch.setattr(functions, "_words", lambda: range(0))
    fast, before = settled(Graphed(step, QUICK), x := torch.ones(2, device=device)), getattr(step, part)
    setattr(step, part, getattr(other, part))
    assert [fast(x)[0].item() for _ in range(5)] == [step(x)[0].item()] * 5 != [3.0] * 5
    setattr(step, part, before)
    assert fast(x)[0] == 3.0
    assert [(entry.captures, entry.replays) for entry in fast.report().entries] == [(1, 1), (1, 2)]


def test_this_python_keeps_the_parts_of_a_function_where_they_can_be_read():
    assert len(functions._words()) == len(functions.FUNCTION_PARTS)


def test_a_graph_that_was_made_at_a_debuggers_prompt_notices_a_change(device):
    own, x, stops = Options(), torch.ones(2, device=device), []
    fast = Graphed(lambda x: x * own.scale, QUICK)

    def prompt(frame, *_):  # Python tells no trace function of what runs inside one
        stops.append(frame.f_code.co_name)
        if len(stops) == 1:
            settled(fast, x)

    with traced_by(prompt):
        scale(own, own.scale)
    assert replays(fast) and "<lambda>" not in stops
    own.scale = 3.0
    assert fast(x)[0] == 3.0


def replace_method(model):
    model[0].forward = lambda x: x * 2


CHANGES = {
    "eps": lambda model: setattr(model[1], "eps", 1.0),
    "training": lambda model: model[2].train(),
    "forward hook": lambda model: model[0].register_forward_hook(lambda _, __, y: y * y),
    "pre-hook": lambda model: model.register_forward_pre_hook(lambda _, x: x[0].cos()),
    "submodule": lambda model: model.__setitem__(2, nn.Tanh()),
    "forward": replace_method,
    "parametrisation": lambda model: nn.utils.parametrize.register_parametrization(model[0], "weight", nn.Tanh()),
    "weight norm": lambda model: nn.utils.weight_norm(model[0]),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_change_to_a_module(device, change):
    def story(wrap):
        model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Dropout()).to(device).eval()
        step = wrap(model)
        for index in range(12):
            if index == 6:
                CHANGES[change](model)
            with torch.no_grad():
                result = step(torch.randn(2, 4, device=device))
            yield result

    assert [entry.replays for entry in same_story(story)] == [2, 2]


@pytest.mark.parametrize("change", ["patched function", "global hook"])
def test_a_change_inside_a_library(device, change, monkeypatch, request):
    model, x = nn.GELU(), torch.randn(4, device=device)
    fast = settled(Graphed(model, QUICK), x)
    if change == "global hook":
        request.addfinalizer(nn.modules.module.register_module_forward_hook(lambda _, __, y: y + 1).remove)
    else:
        monkeypatch.setattr(nn.functional, "gelu", lambda x, approximate: x + 1)
    torch.testing.assert_close(fast(x), model(x))


@pytest.mark.parametrize("change", ["rate", "frozen", "gradient hook", "new group"])
def test_a_change_to_a_training_step(device, change):
    def story(wrap):
        model = nn.Linear(3, 1).to(device)
        optimiser = torch.optim.SGD([model.weight] if change == "new group" else model.parameters(), 0.1, 0.5)
        scheduler = torch.optim.lr_scheduler.StepLR(optimiser, 7 if change == "rate" else 99, 0.1)

        @wrap
        def step(x):
            model.zero_grad()
            model(x).square().mean().backward()
            optimiser.step()

        for index in range(14):
            if index == 7 and change == "frozen":
                model.bias.requires_grad_(False)
            elif index == 7 and change == "gradient hook":
                model.weight.register_hook(lambda gradient: gradient * 3)
            elif index == 7 and change == "new group":
                optimiser.add_param_group({"params": [model.bias]})
            step(torch.randn(4, 3, device=device))
            if change != "new group":
                scheduler.step()
            yield model.weight.detach(), model.bias.detach()

    assert [entry.replays for entry in same_story(story)] == [3, 3]


@pytest.mark.filterwarnings("error::workbench.graphs.EagerWarning")
def test_what_the_call_never_reads_costs_no_capture(device):
    @dataclasses.dataclass
    class Trainer:
        def __init__(self):
            self.model, self.other = nn.Linear(2, 2).to(device).requires_grad_(False), nn.Dropout()
            self.settings, self.history, self.steps, self.verbose = {"scale": 2, "seen": 0}, [], 0, False

        @Graphed
        def predict(self, x):
            if self.verbose:
                print(self.steps, self.history)
            return self.model(x) * self.settings["scale"]

    trainer = Trainer()
    for index in range(20):
        trainer.batch = torch.randn(2, device=device)
        trainer.last = trainer.predict(trainer.batch)
        trainer.history.append(trainer.last)
        trainer.steps = trainer.settings["seen"] = trainer.model.calls = index
        trainer.other.train(index % 2 == 0)
    assert [(entry.captures, entry.replays) for entry in Trainer.predict.report().entries] == [(1, 10)]


@pytest.mark.parametrize("period", [1, 5])
def test_a_value_that_keeps_changing_is_named_and_is_graphed_once_it_settles(device, period):
    options, x = types.SimpleNamespace(temperature=0), torch.ones(2, device=device)
    fast = Graphed(lambda x: x * options.temperature, QUICK)
    with pytest.warns(EagerWarning, match=r"options.temperature \(test_host_changes.py:\d+\) was .* tensor") as warned:
        for index in range(100):
            options.temperature = index // period
            assert fast(x)[0] == index // period
    assert (len(warned), len(fast.cache) <= 7) == (1, True)
    before = replays(fast)
    for _ in range(16):
        fast(x)
    assert replays(fast) > before


def test_states_that_take_turns_each_get_a_graph(device):
    options, x = types.SimpleNamespace(adapter=0), torch.ones(2, device=device)
    fast = Graphed(lambda x: x * options.adapter, QUICK)
    with warnings.catch_warnings(action="ignore", category=EagerWarning):
        for options.adapter in [*range(7)] * 10:
            assert fast(x)[0] == options.adapter
    assert [(entry.phase, entry.captures) for entry in fast.report().entries] == [("graphed", 1)] * 7


def test_an_earlier_states_tensors_are_let_go_when_memory_is_short(device, monkeypatch):
    monkeypatch.setattr(admission, "room_bytes", lambda device: 100)
    model, x = nn.Linear(8, 8).to(device).requires_grad_(False), torch.ones(8, device=device)
    fast, old = settled(Graphed(model, QUICK), x), weakref.ref(model.weight.untyped_storage())
    model.weight.data = model.weight * 2
    fast(x)
    assert (old(), len(fast.cache)) == (None, 1)


def test_a_closure_that_only_an_operator_calls(device):
    factor = 1

    @torch.library.custom_op(f"test_host_changes::scaled_{device}", mutates_args=())
    def scaled(x: torch.Tensor) -> torch.Tensor:
        return x * factor

    x = torch.ones(2, device=device)
    fast = settled(Graphed(lambda x: scaled(x), QUICK), x)
    factor = 2
    assert (fast(x)[0], len(fast.cache)) == (2, 2)


def test_the_length_of_a_data_set_counts_and_its_examples_do_not(device):
    data, x = [torch.ones(1) for _ in range(100)], torch.ones(2, device=device)
    fast = settled(Graphed(lambda x: x * len(data), QUICK), x)
    data.reverse()
    assert (fast(x)[0], len(fast.cache)) == (100, 1)
    data.pop()
    assert (fast(x)[0], len(fast.cache)) == (99, 2)


@pytest.mark.parametrize("relu", [torch.relu, nn.functional.relu])
def test_a_tensor_subclass_is_given_another_handler(device, relu):
    def scaling(factor):
        def handler(cls, func, types, args=(), kwargs=None):
            with torch._C.DisableTorchFunctionSubclass():
                result = func(*args, **kwargs or {})
                return result * factor if func is relu else result

        return classmethod(handler)

    def story(wrap):
        kind = type("Scaled", (torch.Tensor,), {"__torch_function__": scaling(2)})
        weight, x = torch.ones(8, device=device).as_subclass(kind), torch.ones(8, device=device)
        step = wrap(lambda x: relu(weight) + x)
        yield from (step(x) for _ in range(8))
        kind.__torch_function__ = scaling(3)
        yield from (step(x) for _ in range(8))

    assert [entry.phase for entry in same_story(story)] == ["graphed"] * 2


def test_a_setting_in_one_of_torchs_config_modules(device):
    def story(wrap):
        step, x = wrap(lambda x: x * len(torch.compiler.config.job_id or "")), torch.ones(8, device=device)
        for name in ("one", "another"):
            with torch.compiler.config.patch(job_id=name):
                yield from [step(x) for _ in range(8)]

    assert [entry.phase for entry in same_story(story)] == ["graphed"] * 2
