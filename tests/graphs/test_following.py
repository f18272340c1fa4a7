"""Reusing the descriptions of the call before must give the trace that describing afresh gives."""

import contextlib
import inspect

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.graphs.twins import unseen
from workbench.graphs import EagerWarning, Graphed, eager
from workbench.graphs.optrace.changes import first_change
from workbench.graphs.optrace.follower import Follower
from workbench.graphs.optrace.recorder import Recorder
from workbench.graphs.state.reach import Reach

WEIGHTS = [torch.ones(2, 2), torch.ones(2, 2)]
NUMBERS = [1, 1.0, True, 0.0, -0.0, 2, float("nan")]
STEPS = [
    lambda x, n: x * NUMBERS[n],
    lambda x, n: x + WEIGHTS[n % 2],
    lambda x, n: torch.add(x, x, alpha=n),
    lambda x, n: x.clone().add_(n),
    lambda x, n: x.permute([n % 2, 1 - n % 2]),
    lambda x, n: torch.cat([x, WEIGHTS[0]])[n % 3 :][:2],
    lambda x, n: x.to(torch.float64 if n % 2 else torch.float16).float(),
    lambda x, n: x + torch.tensor(float(n)),
    lambda x, n: x + torch.arange(6).lt(n).nonzero().sum(),
    lambda x, n: torch.nn.functional.linear(x, WEIGHTS[n % 2]),
    lambda x, n: torch.mul(x, x, out=torch.empty(0 if n % 2 else (2, 2))),
    lambda x, n: eager(lambda y: y.sin() if n % 2 else y)(x).mul_(2),
    lambda x, n: x + torch.rand(2, 2, generator=torch.Generator() if n % 2 else None),
    lambda x, n: torch.ones(2, 2).to_sparse().to_dense() if n % 2 else x,
]
CHOICE = st.tuples(st.integers(0, len(STEPS) - 1), st.integers(0, len(NUMBERS) - 1))


def model(x, program):
    for step, number in program:
        x = STEPS[step](x, number)
    return x


def recorded(programs, *, follow):
    x, reach, last = torch.ones(2, 2), Reach([("self", model)]), None
    for program in programs:
        context = x.device, reach, {"x": (x, False)}, last and last.buffers
        last = Follower(last.described if last else {}, *context, locates=True) if follow else Recorder(*context)
        last.run(model, (x, program), {})
        yield last


def told(recorder):
    return repr((recorder.trace, recorder.refusal, len(recorder.generators)))


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(CHOICE, min_size=1, max_size=5), st.integers(0, 4), CHOICE, st.booleans())
def test_the_trace_is_the_same_whatever_changes(mode, program, at, other, same_step):
    at %= len(program)
    changed = [*program[:at], (program[at][0], other[1]) if same_step else other, *program[at + 1 :]]
    programs = [program, program, changed, changed, program]
    with mode():
        followed, afresh = list(recorded(programs, follow=True)), list(recorded(programs, follow=False))
    assert list(map(told, followed)) == list(map(told, afresh))
    for call in range(1, len(programs)):
        ours, theirs = (first_change(each[call - 1].trace, each[call].trace) for each in (followed, afresh))
        assert ours == theirs


def test_only_what_changed_is_described_again():
    first, second = recorded([[(1, 0), (0, 0), (2, 3)], [(1, 0), (0, 1), (2, 3)]], follow=True)
    assert [old is new for old, new in zip(first.trace.ops, second.trace.ops, strict=True)] == [True, False, True]


@pytest.mark.parametrize("switch_at", [2, 6])
def test_a_switch_to_another_module_is_named_at_its_own_line(device, switch_at):
    teacher, student = (torch.nn.Linear(2, 2).requires_grad_(False) for _ in range(2))
    calls = unseen(range(99))

    def step(x):
        if calls() < switch_at:
            return teacher(x)
        return student(x)

    lines, first = inspect.getsourcelines(step)
    fast = Graphed(step)
    with pytest.warns(EagerWarning, match=rf"following.py:{first + len(lines) - 1}\) reads .* then student.weight"):
        for _ in range(8):
            fast(torch.ones(2, 2))
