"""A suite that knows nothing of the plugin, but for one marker. Each test's name says how it must end."""

import pytest
import torch
from torch.profiler import profile

import workbench


def captured(step):
    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = step()
    return graph, out


def scaled(x, stream=None):
    out = x * 2
    with torch.cuda.stream(stream):
        x.mul_(1)  # dropped
    return out


@pytest.fixture
def x():
    return torch.ones(64, device="cuda")


@pytest.fixture(scope="module")
def server():
    state = {"x": torch.ones(64, device="cuda"), "weight": torch.ones(64, device="cuda"), "gain": 2.0}
    return state, *captured(lambda: state["x"] * state["weight"] * state["gain"])  # frozen


@pytest.fixture
def faulty(x):
    return captured(lambda: scaled(x, torch.cuda.default_stream()))


@pytest.fixture
def half_captured(x):
    def step():
        with torch.cuda.stream(torch.cuda.default_stream()):
            side = x.cos()
        return x * 2, side

    return captured(step)


def test_passes_with_no_graph(x):
    assert x.sum() == 64


@pytest.mark.parametrize("attempt", range(2))
def test_fails_with_a_dropped_launch(x, attempt):
    graph, out = captured(lambda: scaled(x, torch.cuda.default_stream()))
    graph.replay()
    assert out.sum() == 128


def test_passes_at_the_same_line(x):
    graph, out = captured(lambda: scaled(x))
    graph.replay()
    assert out.sum() == 128


def test_fails_with_a_dropped_launch_in_its_fixture(faulty):
    faulty[0].replay()


def test_fails_once_it_changes_what_a_launch_of_its_fixture_read(x, half_captured):
    x.add_(1)
    half_captured[0].replay()


@pytest.mark.allow_graph_faults("dropped-launch")
def test_passes_with_a_fault_that_it_allows(faulty):
    faulty[0].replay()


def test_passes_when_it_expects_a_capture_to_fail(x):
    with torch.cuda.stream(torch.cuda.current_stream()), pytest.raises(RuntimeError):
        captured(lambda: x.sum().item())


def test_fails_with_a_host_sync(x):
    with torch.cuda.stream(torch.cuda.current_stream()):
        captured(lambda: x.sum().item())


def test_passes_with_a_profiler_of_its_own(x):
    with profile() as profiler:
        graph, _ = captured(lambda: x.sin())
        graph.replay()
        torch.cuda.synchronize()
    assert any("sin_kernel" in event.name for event in profiler.events())


def test_passes_with_a_check_and_a_watch_of_its_own(x):
    assert workbench.check(torch.sin, x).verdict == "sound"
    with workbench.watch() as run:
        captured(lambda: scaled(x, torch.cuda.default_stream()))
    assert run.verdict == "unsound"


def test_passes_on_a_shared_graph(server):
    server[1].replay()
    assert server[2].sum() == 128


def test_fails_under_verify_with_a_frozen_value(server):
    server[0]["gain"] = 3.0
    server[1].replay()


def test_fails_with_freed_memory_in_an_earlier_graph(server):
    server[0]["weight"] = None
    others = [torch.zeros(64, device="cuda") for _ in range(64)]
    server[1].replay()
    assert others
