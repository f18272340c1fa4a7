"""Profiles compared by step, and the gate on them."""

import json

import pytest
from typer.testing import CliRunner

import workbench
from tests.analysis.loops import Loop, events_of
from workbench.cli.main import app


@pytest.fixture
def stored(lab, make_run):
    def store(attend_us, steps=5, prefill_us=0, host_us=10, kind="import"):
        loop = Loop(host_us)
        for step in range(steps):
            if prefill_us:
                with loop.inside("step[EXTEND]"):
                    loop.kernels(["wide"], us=prefill_us).sync()
            with loop.inside("step[DECODE]" if prefill_us else f"ProfilerStep#{step}"):
                for _ in range(3):
                    us = attend_us[step] if isinstance(attend_us, list) else attend_us
                    loop.replay(["project"], us=20).kernels(["attend"], us=us, operator="aten::sdpa")
                loop.item()
        return lab.runs.add(make_run(kind=kind), events_of(loop)).id

    return store


def gated(*ids):
    return CliRunner().invoke(app, ["compare", *ids, "--fail-if-slower", "10%", "--json"])


@pytest.mark.parametrize("kind", ["import", "watch"])
def test_a_slower_kernel_fails_the_gate_and_comes_first(stored, kind):
    done = gated(stored(10, kind=kind), stored(100, steps=7, kind=kind))

    (steps,) = (compared := json.loads(done.stdout))["steps"]
    assert done.exit_code == 1
    assert "attend, outside graphs: 30.0 µs, then 300.0 µs. Of the operators, aten::sdpa" in compared["failures"][0]
    assert steps["kernels"][0] == {
        "name": "attend",
        "in_graph": False,
        "per_step": [3, 3],
        "time_us": [30, 300],
        "change_us": 270,
    }
    assert [(each["name"], each["time_us"]) for each in steps["kernels"] if each["in_graph"]] == [("project", [60, 60])]
    assert [each["busy_us"] for each in steps["times"]] == [91, 361]


@pytest.mark.parametrize(
    ("candidate", "code", "said"),
    [
        ({"attend_us": 10, "steps": 9, "host_us": 90}, 0, ""),
        ({"attend_us": 12}, 0, ""),
        ({"attend_us": [5, 8, 10, 30, 40]}, 3, "Record more steps"),
        ({"attend_us": [100, 100, 100, 900, 9000]}, 1, "more GPU time"),
        ({"attend_us": 10, "steps": 2}, 3, "too few steps"),
    ],
)
def test_the_gate_goes_by_gpu_time_and_its_spread_over_the_steps(stored, candidate, code, said):
    done = gated(stored(10), stored(**candidate))
    assert (done.exit_code, said in done.stderr) == (code, True)


def test_each_kind_of_step_meets_its_own(stored):
    done = gated(stored(10, prefill_us=500), stored(10, prefill_us=900))
    assert done.exit_code == 1 and "a step (prefill)" in done.stderr and "(decode)" not in done.stderr


def test_a_notebook_gets_the_changes_the_steps_and_each_operations_place(stored):
    compared, result = workbench.compare(first := stored(10), second := stored(100)), workbench.show(first)

    assert compared.changes.query("by == 'operator'").iloc[0][["name", first, second]].tolist() == [
        "aten::sdpa",
        30,
        300,
    ]
    assert compared.steps.outcome.tolist()[1] == "slower" and "+270.0 µs" in repr(compared)
    operations, steps = result.operations, result.steps
    assert operations.groupby("step").duration_us.sum().tolist() == steps.busy_us.tolist() == [91] * 5
    assert (operations.launch_us < operations.start_us).all() and set(operations.process) == set(operations.device) == {
        0
    }
    assert set(operations.operator.dropna()) == {"aten::sdpa", "aten::item"}
    assert (steps.filter(regex="idle_.*_us").sum(axis=1) == steps.idle_us).all()


def test_work_that_only_moved_into_a_graph_does_not_hide_what_grew(lab, make_run):
    before, after = Loop(), Loop()
    for _ in range(4):
        before.kernels(["large"], us=100).kernels(["small"], us=3).sync()
        after.replay(["large"], us=100).kernels(["small"], us=30).sync()

    done = gated(*(lab.runs.add(make_run(kind="import"), events_of(loop)).id for loop in (before, after)))

    assert "Most of all small" in done.stderr
    assert [each["name"] for each in json.loads(done.stdout)["steps"][0]["kernels"]] == ["small", "large", "large"]


def test_neither_new_work_in_some_steps_nor_a_change_on_one_rank_passes(lab, make_run):
    def loop(us=10, extra=0, process=0, host_us=10):
        result = Loop(host_us, process)
        for step in range(9):
            with result.inside(f"ProfilerStep#{step}"):
                result.kernels("abcd", us=us).kernels("xyz" * extra * (step % 3 == 0), us=90).sync()
        return result

    def run(*loops):
        return lab.runs.add(make_run(kind="import"), events_of(*loops)).id

    assert "a kind that the baseline lacks" in gated(run(loop()), run(loop(extra=1))).stderr
    slow_host = loop(process=1, host_us=500)
    assert gated(run(loop(), slow_host), run(loop(us=15), slow_host)).exit_code == 1
