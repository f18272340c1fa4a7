"""These tests run here on CPU tensors, through a stand-in for capture. tests/gpu runs them again on the real thing."""

import pytest

from tests.graphs.stand_in import CpuBackend
from workbench.graphs import Graphed, Policy


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(Graphed, "_backend", CpuBackend())
    monkeypatch.setattr(Policy, "keep_faster", False)  # which depends on the clock
    return "cpu"
