"""Builds a step twice, and holds the graphed one to the eager one."""

import contextlib
import random
import sys
import warnings

import torch

from workbench.graphs import EagerWarning, Graphed, Policy
from workbench.graphs.state.tracer import paused

CALLS = 20


def seed():
    random.seed(0)
    torch.manual_seed(0)


@contextlib.contextmanager
def traced_by(function):
    before = sys.gettrace()
    sys.settrace(function)
    try:
        yield
    finally:
        sys.settrace(before)


def run(step, make_inputs, calls):
    results = []
    for index in range(calls):
        inputs = make_inputs(index)
        results.append(
            torch.utils._pytree.tree_map_only(torch.Tensor, lambda t: t.detach().clone(), (step(*inputs), inputs))
        )
    return results


def against_eager(build, make_inputs, policy=None, *, calls=CALLS, eager_because=None, tolerance=0.0):
    """Checks the results and inputs of every call, and that the step was graphed or stayed eager for that cause."""
    seed()
    expected = run(build(), make_inputs, calls)
    seed()
    fast = Graphed(build(), policy)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always", EagerWarning)
        results = run(fast, make_inputs, calls)
    said = [str(warning.message) for warning in warned if warning.category is EagerWarning]
    torch.testing.assert_close(
        results, expected, rtol=tolerance, atol=tolerance, msg=lambda m: f"{m}\n{fast.explain()}"
    )
    entry = fast.report().entries[-1]
    if eager_because is None:
        assert (entry.phase, said) == ("graphed", []), fast.explain()
        assert entry.replays > 0
    else:
        assert (entry.phase, entry.replays) == ("eager", 0), fast.explain()
        assert len(said) == 1 and eager_because in said[0], said
    return fast


def same_story(story, *, tolerance=1e-5, **options):
    """`story(wrap)` yields what it sees. That must be the same with `Graphed` for `wrap` as with nothing."""
    made, seen = [], []

    def graphed(step):
        made.append(Graphed(step, Policy(**{"warm_ups": 2} | options)))
        return made[-1]

    for wrap in (lambda step: step, graphed):
        seed()
        seen.append([torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, each) for each in story(wrap)])
    torch.testing.assert_close(seen[1], seen[0], rtol=tolerance, atol=tolerance)
    return made[0].report().entries


def unseen(values):
    """A function that gives the next value, as a C extension with a state of its own would."""
    values = iter(values)

    def draw():
        with paused():
            return next(values)

    return draw


def compiled(step, *, dynamic=False, **options):
    def backend(graph, _inputs, **_):
        return torch.compiler.disable(graph.forward)

    torch.compiler.reset()
    return torch.compile(step, backend=backend, dynamic=dynamic, options=options or None)


def replays(fast):
    return sum(entry.replays for entry in fast.report().entries)


def normal(device, *shapes):
    return lambda _: tuple(torch.randn(shape, device=device) for shape in shapes)


def settled(fast, *args, **kwargs):
    """Calls until the next call with these arguments is a replay."""
    for _ in range(fast.policy.warm_ups + 3):
        fast(*args, **kwargs)
    assert fast.report().entries[-1].phase == "graphed", fast.explain()
    return fast


def plan_of(fast):
    return fast.report().entries[-1].plan
