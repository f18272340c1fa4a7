"""What each timing method does with steps that it can and cannot time. How fast they are is for the benchmark."""

import pytest

from tests.gpu.running import command
from workbench.records.config import METHODS

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("store_path")]


def timed(tmp_path, name, cache="warm", graph="capture", methods=METHODS):
    config = tmp_path / "quick.toml"
    config.write_text(
        f"experiment = '{name}'\ngraph = '{graph}'\ncache = '{cache}'\nbudget_s = 0.02\nmethods = {list(methods)}\n"
    )
    _, run, _ = command("run", config)
    assert run["status"] == "done"
    return run, {(timing["mode"], timing["method"]) for timing in run["timings"]}


def test_a_cold_cache_is_refused_by_the_methods_that_cannot_give_one(tmp_path, lab):
    from workbench.records.events import KernelTimes

    run, taken = timed(tmp_path, "kernels/tiny_dropout", cache="cold")
    refused = ("wall-batch", "do_bench_cudagraph")
    assert taken == {(mode, method) for mode in ("eager", "capture") for method in METHODS if method not in refused}
    assert all(any(limit.startswith(method) for limit in run["limits"]) for method in refused)
    launches = {
        times.mode: sum(k.per_call for k in times.kernels) for times in lab.runs.recording(run["id"]).all(KernelTimes)
    }
    assert launches == {"eager": 1, "capture": 3}, "the flush kernel is not the step's"


def test_a_step_that_synchronises_does_not_deadlock_behind_the_gate(tmp_path):
    run, taken = timed(tmp_path, "faults/clipped_norm", methods=["event-gated", "wall", "do_bench_cudagraph"])
    assert taken == {("eager", "wall")}
    assert any("waits for the GPU" in limit for limit in run["limits"])
