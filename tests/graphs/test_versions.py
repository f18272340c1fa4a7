"""A torch that is too old gets one sentence, and one that is untested is named."""

import pytest
import torch

from workbench.graphs import EagerWarning, Graphed
from workbench.graphs.cuda.versions import too_old, untested


@pytest.mark.parametrize(
    ("version", "old", "tested"),
    [("2.9.1", True, False), ("1.13.0", True, False), ("2.11.0+cu130", False, True), ("3.0.0a0+git1", False, False)],
)
def test_releases_compare_as_numbers(version, old, tested):
    assert (bool(too_old(version)), not untested(version)) == (old, tested)


def test_the_library_says_so_and_stays_eager(device, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1")
    fast = Graphed(torch.neg)
    with pytest.warns(EagerWarning, match=r"torch 2\.9\.1 is too old .* install torch 2\.11 or newer"):
        assert [fast(torch.ones(())).item() for _ in range(12)] == [-1] * 12
    assert not fast.report().entries
