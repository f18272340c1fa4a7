"""Python calls a special method, such as `__add__`, with no line that names it. It counts as read all the same."""

import dataclasses
import types
import typing

import pytest
import torch
from torch import nn

from tests.graphs.twins import compiled, same_story, settled
from workbench.graphs import Graphed, Policy

pytestmark = pytest.mark.filterwarnings("error::workbench.graphs.EagerWarning")

CALLS = 8
SETTINGS = types.SimpleNamespace(scale=2.0)


def plainly(step):
    return step


def entered(box):
    with box as value:
        return value


def stored(kind):
    made = kind()
    made.value = 1.0
    return made.value


def method(name, number):
    """One of that name, through which the number comes out."""
    return {
        "__init__": lambda self: setattr(self, "value", number()),
        "__new__": lambda _: types.SimpleNamespace(value=number()),
        "__setattr__": lambda self, key, _: object.__setattr__(self, key, number()),
        "__len__": lambda _: int(number()),
        "__iter__": lambda _: iter([number()]),
        **dict.fromkeys(("__bool__", "__contains__", "__eq__"), lambda *_: number() > 2),
    }.get(name, lambda *_: number())


USES = {
    "__init__": lambda kind, _: kind().value,
    "__new__": lambda kind, _: kind().value,
    "__setattr__": lambda kind, _: stored(kind),
    "__enter__": lambda _, box: entered(box),
    "__call__": lambda _, box: box(),
    "__getattr__": lambda _, box: box.absent,
    "__getitem__": lambda _, box: box[0],
    "__iter__": lambda _, box: sum([*box]),
    "__len__": lambda _, box: len(box),
    "__bool__": lambda _, box: 3 if box else 2,
    "__contains__": lambda _, box: 3 if 0 in box else 2,
    "__eq__": lambda _, box: 3 if box == 0 else 2,
    "__add__": lambda _, box: box + 1,
    "__rmul__": lambda _, box: 2 * box,
    "__neg__": lambda _, box: -box,
    "__float__": lambda _, box: float(box),
}


def assert_noticed(device, use, base, change, prepare=plainly):
    kind = type("Box", (base,), {})
    box, x = object.__new__(kind), torch.ones(2, device=device)
    step = prepare(lambda x: x * use(kind, box))
    fast, before = settled(Graphed(step, Policy(warm_ups=2)), x), step(x)[0].item()
    change(kind)
    assert [fast(x)[0].item() for _ in range(CALLS)] == [step(x)[0].item()] * CALLS != [before] * CALLS
    assert [entry.phase for entry in fast.report().entries] == ["graphed"] * 2


def base_with(name, number):
    return type("Base", (), {name: method(name, number), "__exit__": lambda *_: None})


@pytest.mark.parametrize("where", ["replaced", "overridden"])
@pytest.mark.parametrize("name", USES)
def test_a_special_method_that_is_changed_is_noticed(device, name, where):
    def change(kind):
        setattr(kind.__base__ if where == "replaced" else kind, name, method(name, lambda: 3.0))

    assert_noticed(device, USES[name], base_with(name, lambda: 2.0), change)


@pytest.mark.parametrize("name", ["__call__", "__add__"])
@pytest.mark.parametrize("how", ["given", "made by the call", "held by a module", "given as a class"])
def test_so_is_that_of_an_object_which_compiled_code_uses(device, name, how):
    class Holder(nn.Module):
        def forward(self, x, box=None):
            box = self.box if box is None else box() if isinstance(box, type) else box
            return x * USES[name](None, box)

    def story(wrap):
        kind, holder, x = base_with(name, lambda: 2.0), Holder(), torch.ones(2, device=device)
        inner, holder.box = compiled(holder), kind() if how == "held by a module" else None
        box = {"given": kind(), "given as a class": kind}.get(how)
        step = wrap(lambda x: inner(x, kind() if how == "made by the call" else box))
        yield from (step(x) for _ in range(CALLS))
        setattr(kind, name, method(name, lambda: 3.0))
        torch.compiler.reset()  # its guards leave some special methods out
        yield from (step(x) for _ in range(CALLS))

    assert [entry.phase for entry in same_story(story)] == ["graphed"] * 2


def test_so_is_one_that_runs_before_its_class_is_met(device):
    class Pair(typing.NamedTuple):
        value: torch.Tensor

        def __neg__(self):
            return self.value * 2

    def step(pair):
        result = -pair
        return result if isinstance(pair, Pair) else None

    fast = settled(Graphed(step, Policy(warm_ups=2)), pair := Pair(torch.ones(2, device=device)))
    Pair.__neg__ = lambda self: self.value * 3
    assert fast(Pair(*pair))[0] == 3


def test_so_is_one_that_is_only_asked_for(device):
    base = base_with("__call__", lambda: 2.0)
    assert_noticed(device, lambda _, box: 2 + callable(box), base, lambda _: delattr(base, "__call__"))


def test_so_is_one_that_a_class_did_not_have(device):
    base = type("Base", (), {})
    assert_noticed(device, USES["__bool__"], base, lambda _: setattr(base, "__len__", lambda _: 0))


def test_so_is_that_of_a_metaclass(device):
    meta = type("Meta", (type,), {"__len__": lambda _: 2})
    base = meta("Base", (), {})
    assert_noticed(device, lambda kind, _: len(kind), base, lambda _: setattr(meta, "__len__", lambda _: 3))


@pytest.mark.parametrize("prepare", [plainly, compiled])
@pytest.mark.parametrize("name", ["__init__", "__enter__", "__getitem__", "__len__", "__bool__", "__add__"])
def test_what_a_special_method_reads_is_noticed(device, monkeypatch, name, prepare):
    base = base_with(name, lambda: SETTINGS.scale)
    assert_noticed(device, USES[name], base, lambda _: monkeypatch.setattr(SETTINGS, "scale", 3.0), prepare)


@pytest.mark.parametrize("name", ["__matmul__", "__rsub__", "relu", "split"])
def test_a_method_that_is_patched_into_torchs_tensor_is_noticed(device, name):
    def story(wrap):
        step, x = wrap(lambda x: (2 - x @ x).relu().split(2)[0]), torch.eye(2, device=device)
        yield from (step(x) for _ in range(CALLS))
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch.Tensor, name, lambda self, *_: [self * -3] if name == "split" else self * -3)
            yield from (step(x) for _ in range(CALLS))
        yield step(x)

    assert [entry.phase for entry in same_story(story)] == ["graphed"] * 2


@dataclasses.dataclass
class Progress:
    rate: float = 2.0
    steps: int = 0


@pytest.mark.parametrize("prepare", [plainly, compiled])
def test_two_dataclasses_that_are_compared_count_in_each_field(device, prepare):
    def story(wrap):
        one, other, x = Progress(), Progress(), torch.ones(2, device=device)
        step = wrap(prepare(lambda x: x * (2 if one == other else 3)))
        yield from (step(x) for _ in range(CALLS))
        one.steps = 1
        yield from (step(x) for _ in range(CALLS))

    same_story(story)


@pytest.mark.parametrize("prepare", [plainly, compiled])
def test_a_special_method_that_the_call_does_not_use_costs_no_capture(device, prepare):
    class Result:
        def __init__(self, value):
            super().__init__()
            self.value = value

    class Model(nn.Identity):
        def __init__(self):
            super().__init__()
            self.calls, self.progress = 0, Progress()

        def __repr__(self):
            return f"{self.calls} calls"

        def forward(self, x):
            return Result(super().forward(x) * self.progress.rate).value if isinstance(self, Model) else x

    model, x = Model(), torch.ones(2, device=device)
    fast = settled(Graphed(prepare(model), Policy(warm_ups=2)), x)
    model.calls = model.progress.steps = 1
    Model.__init__ = Model.__repr__ = None
    assert fast(x)[0] == 2
    assert [(entry.captures, entry.replays) for entry in fast.report().entries] == [(1, 2)]
