"""A torch that is too old gets one sentence, and one that is untested is named."""

import json
import types
from importlib import metadata

import pytest
import torch
from typer.testing import CliRunner

from workbench.cli.main import app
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


@pytest.mark.usefixtures("store_path")
def test_doctor_says_the_same(monkeypatch):
    monkeypatch.setattr(metadata, "distributions", lambda **_: [types.SimpleNamespace(version="2.9.1")])
    items = json.loads(CliRunner().invoke(app, ["doctor", "--json"]).stdout)["items"]
    assert {"name": "torch", "ok": False, "detail": too_old("2.9.1")} in items
