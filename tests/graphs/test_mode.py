"""The regions mode under the replay check, on CPU tensors."""

import itertools
import types

import pytest
import torch

from tests.graphs.stand_in import CpuBackend
from tests.graphs.test_safety import training
from tests.graphs.twins import unseen
from workbench.analysis.summary import analyse
from workbench.graphs import Graphed, eager
from workbench.probe.check.check import ReplayCheck
from workbench.probe.loading import from_function
from workbench.probe.sites import Sites
from workbench.probe.tracing.observer import Observer
from workbench.records.config import Config
from workbench.records.events import Intent, Regions
from workbench.records.recording import Recording, decode, encode


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch):
    monkeypatch.setattr(Graphed, "_backend", CpuBackend())


def checked(build, **settings):
    events = [Intent("experiment", "regions")]
    config = Config(experiment="test", graph="regions", **settings)
    ReplayCheck(from_function(build, {}, 0), config, Observer(events.append, Sites(events.append, __file__))).run()
    recording = Recording(decode(encode(event)) for event in events)
    return [finding.code for finding in analyse(recording).findings], recording.last(Regions).report.entries[-1]


def test_a_training_step_keeps_step_with_its_eager_twin():
    codes, entry = checked(lambda: (training("cpu"), (torch.randn(32, 8), torch.randn(32, 1))), unsafe=["aten.gelu"])
    assert (codes, entry.phase, len(entry.plan.regions), entry.replays >= 8) == ([], "graphed", 2, True)


def test_a_step_that_stays_eager_is_a_warning_and_no_fault():
    def build():
        counter = itertools.count(1)
        return lambda x: x / next(counter), (torch.randn(8),)

    assert checked(build)[0] == ["stayed-eager"]


def test_a_change_that_the_transform_cannot_see_is_still_found():
    def build():
        calls, log = unseen(itertools.count()), types.SimpleNamespace(calls=0)

        @eager
        def count():
            log.calls += 1

        return lambda x: count() or x * (1 if calls() < 30 else 2), (torch.randn(8),)

    assert "wrong-output" in checked(build)[0]
