"""Sound, under pytest: each test captures and drops a graph, and one expects its capture to fail."""

import pytest
import torch


@pytest.mark.parametrize("rows", range(1, 25))
def test_softmax(rows):
    x, graph = torch.randn(rows, 32, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = torch.cat([x, x]).softmax(1)
    x.normal_()
    graph.replay()
    torch.testing.assert_close(y[:rows], x.softmax(1))


def test_a_read_back_is_refused():
    x = torch.ones(4, device="cuda")
    with pytest.raises(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.sum().item()
