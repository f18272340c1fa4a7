"""Replay with no prologue draws exactly what eager draws."""

import threading
import warnings

import pytest
import torch

from workbench.graphs import EagerWarning, FoldedGraph
from workbench.graphs.cuda import folded as folding
from workbench.graphs.cuda.capture import capture
from workbench.graphs.optrace.dispatch import operators

pytestmark = pytest.mark.gpu


def dropout(size=1024):
    x = torch.ones(size, device="cuda")
    return lambda: torch.nn.functional.dropout(x, 0.5) + torch.rand(size, device="cuda")


def folded(work):
    work()
    graph = FoldedGraph(work)
    assert graph.problem == ""
    return graph, lambda: (graph.replay(), graph.outputs)[1]


def series(steps):
    torch.manual_seed(7)
    drawn = [result.clone() for step in steps if isinstance(result := step(), torch.Tensor)]
    return drawn, torch.cuda.get_rng_state()


def assert_same_draws(script, *works):
    steps = [folded(work)[1] for work in works]
    torch.testing.assert_close(series(script(*steps)), series(script(*works)), rtol=0, atol=0)


def test_replays_in_a_row_launch_no_operator():
    graph, step = folded(dropout())
    step()
    seen = []
    with operators(lambda func, args, kwargs: seen.append(func) or func(*args, **kwargs)):
        for _ in range(10):
            step()
    assert (seen, graph.resynchronisations) == ([], 1)


def test_with_eager_draws_between_replays():
    assert_same_draws(lambda a: [a, a, dropout(77), a, dropout(), dropout(), a, a], dropout())


@pytest.mark.parametrize("seed", [7, 8, 2**64 - 1])
def test_after_manual_seed(seed):
    assert_same_draws(lambda a: [a, a, lambda: torch.manual_seed(seed), a, a], dropout())


def test_two_graphs_interleaved():
    assert_same_draws(lambda a, b: [a, b, b, a, b, a, a], dropout(), dropout(300_000))


def test_after_other_graphs_are_captured_and_replayed():
    other = dropout(64)
    graph, outputs = capture(other)

    def script(a):
        return [a, a, lambda: capture(other), a, lambda: FoldedGraph(other), a, lambda: (graph.replay(), outputs)[1], a]

    assert_same_draws(script, dropout())


def test_on_a_new_thread_and_another_stream():
    def elsewhere(step):
        def call():
            results = []
            thread = threading.Thread(target=lambda: results.append(step()))
            thread.start()
            thread.join()
            return results[0]

        return call

    def aside(step):
        def call():
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                result = step()
            torch.cuda.synchronize()
            return result

        return call

    assert_same_draws(lambda a: [a, elsewhere(a), a, aside(a), a], dropout())


def test_a_graph_with_no_random_numbers_leaves_the_generator_alone():
    x = torch.ones(4, device="cuda")
    assert_same_draws(lambda a: [a, dropout(), a], lambda: x + 1)


def test_a_failed_capture_leaves_the_generator_usable():
    with pytest.raises(RuntimeError):
        FoldedGraph(lambda: torch.rand(4, device="cuda").sum().item())
    assert_same_draws(lambda a: [a, dropout(), a], dropout())


def test_where_the_self_test_fails_replay_is_ordinary_and_says_so(monkeypatch):
    monkeypatch.setattr(folding.Folding, "fold", lambda self: 4)  # as if torch counted in another way
    folding.folding_problem.cache_clear()
    work = dropout()
    try:
        with pytest.warns(EagerWarning, match="keeps its prologue"):
            graph = FoldedGraph(work)
    finally:
        folding.folding_problem.cache_clear()
    with warnings.catch_warnings(action="error"):
        steps = [lambda: (graph.replay(), graph.outputs)[1]] * 3
        torch.testing.assert_close(series(steps), series([work] * 3), rtol=0, atol=0)
