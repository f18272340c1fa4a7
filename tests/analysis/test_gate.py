"""The gate, on runs whose time is set outside their source, as an imported kernel's is."""

import dataclasses
import itertools
from datetime import UTC, datetime, timedelta

import pytest

from workbench.analysis.gate import gate
from workbench.records.config import Config
from workbench.records.events import Intent, Samples, Source


@pytest.fixture
def store(lab, make_run):
    minutes = itertools.count()

    def store(values_us, method="wall", methods=(), status="done"):
        values_us = values_us if isinstance(values_us, list) else [values_us] * 40
        config = Config(experiment="step", graph="off", methods=methods or (method,))
        when = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(minutes=next(minutes))
        run = make_run(kind="experiment", name="step", config=config, status=status, created_at=when)
        events = [Intent("experiment", "off"), Source("step.py", "same"), Samples("eager", method, values_us)]
        return lab.runs.add(run, events)

    return store


@pytest.fixture
def judged(lab):
    return lambda *runs: gate(runs, lab.runs.compare([run.id for run in runs]), 0.05)


@pytest.mark.parametrize("method", ["wall", "event", "event-gated"])
@pytest.mark.parametrize("history_us", [[200, 201, 199], [200, 3000, 201, 3010, 199, 2990]])
def test_neither_the_candidate_nor_history_widens_the_allowance(store, judged, method, history_us):
    *_, fast, slow = [store(us, method) for us in (*history_us, 200, 3000)]
    assert judged(fast, slow).exit_code == 1


def test_five_runs_of_each_settle_a_small_change(store, judged):
    fast = [store(us) for us in (200, 201, 199, 200)]
    assert judged(fast[0], store(230)).exit_code == 3
    slow = [store(us) for us in (231, 229, 230, 231)]
    assert (judged(fast[0], slow[0]).exit_code, judged(fast[0], fast[1]).exit_code) == (1, 0)


@pytest.mark.parametrize("status", ["failed", "cancelled", "interrupted"])
def test_a_run_that_did_not_finish_never_passes(store, judged, status):
    whole, cut = store(200), store(100, status=status)
    assert (judged(whole, cut).exit_code, judged(cut, store(100)).exit_code) == (3, 3)
    assert status in judged(whole, cut).doubts[0]


def test_samples_too_scattered_to_show_the_limit_do_not_pass(store, judged):
    outcome = judged(store(200), store([150, 180, 200, 400, 900]))
    assert outcome.exit_code == 3 and "budget_s" in outcome.doubts[0]


def test_a_clock_that_refused_the_candidate_is_not_left_out(lab, store, judged):
    first = store(200, methods=("wall", "event-gated"))
    events = [Intent("experiment", "off"), *(Samples("eager", m, [200.0] * 40) for m in ("wall", "event-gated"))]
    both = lab.runs.add(dataclasses.replace(first, id="both"), events)
    assert "could not be timed by event-gated" in judged(both, first).doubts[0]
