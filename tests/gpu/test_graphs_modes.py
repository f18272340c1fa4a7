"""The folded, regions and reduce-overhead modes, and `plan`, through the command line."""

import pytest

from tests.gpu.running import command

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("store_path")]


def checked(target, mode, *more):
    code, run, _ = command("run", target, "--no-timing", "--graph", mode, *more)
    return code, run["verdict"], [finding["code"] for finding in run["findings"]], run


@pytest.mark.parametrize("mode", ["folded", "regions"])
def test_dropout_has_no_prologue(mode):
    *outcome, run = checked("kernels/tiny_dropout", mode)
    assert outcome == [0, "sound", []]
    assert run["launches"] == {"replays": 5, "in_graph": 10, "prologue": 0, "dropped": 0}


@pytest.mark.parametrize(
    ("target", "mode"),
    [("models/trimmed_blocks", "regions"), ("models/training_step", "regions"), ("models/linear", "reduce-overhead")],
)
def test_sound_models(target, mode):
    assert checked(target, mode)[:2] == (0, "sound")


def test_a_capture_that_the_transform_throws_away_is_no_fault():
    *outcome, run = checked("faults/cute_reduce", "regions")
    assert outcome == [0, None, ["stayed-eager"]]
    assert "default one" in run["findings"][0]["message"]


def test_a_branch_that_comes_late_keeps_the_step_eager():
    code, _, codes, run = checked("faults/late_branch", "regions")
    assert (code, codes) == (0, ["stayed-eager"])
    assert "changes what it also reads" in run["findings"][0]["message"]


def test_a_plan_on_the_gpu_is_captured():
    code, plan, _ = command("plan", "models/trimmed_blocks", "--set", "tied=true")
    entry = plan["entries"][-1]
    assert (code, plan["approximate"], entry["phase"], entry["graphs"]) == (0, False, "graphed", 3)
    assert entry["pool_bytes"] > 0
