"""Collectives, DDP and FSDP: here with two gloo ranks, and in tests/gpu with one NCCL rank."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.graphs.distributed import PAIRED


def launch(device, ranks, folder):
    command, root = [sys.executable, "-m", "tests.graphs.distributed", device], Path(__file__).parents[2]
    processes = [subprocess.Popen([*command, str(rank), str(ranks), folder], cwd=root) for rank in range(ranks)]
    try:
        assert [process.wait(200) for process in processes] == [0] * ranks
    finally:
        for process in processes:
            process.kill()
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(ranks)]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return launch("cpu", 2, tmp_path_factory.mktemp("ranks"))


def test_every_case_gives_eagers_results_on_every_rank(ranks):
    assert [name for rank in ranks for name, seen in rank.items() if not seen["equal"]] == []


@pytest.mark.parametrize(("case", "count"), [("between", 1), ("waited", 1), ("by hand", 4)])
def test_collectives_run_eagerly_between_regions(ranks, case, count):
    for seen in (rank[case] for rank in ranks):
        assert (seen["phase"], seen["breaks"]) == ("graphed", ["c10d.allreduce_"] * count), seen
        assert seen["regions"] >= 2


def test_ddp_is_planned_round_its_collective_and_refused_with_the_reason(ranks):
    for seen in (rank["ddp"] for rank in ranks):
        assert (seen["phase"], "launched by a backward hook" in seen["reason"]) == ("eager", True), seen
        assert "c10d.allreduce_" in seen["breaks"] and seen["regions"] >= 2


@pytest.mark.parametrize("option", PAIRED)
def test_ddp_round_the_transform_replays_forward_and_backward_and_keeps_ranks_in_step(ranks, option):
    first, second = (rank[option] for rank in ranks)
    assert first["weights"] == second["weights"]
    assert len(first["replays"]) == 2 and min(first["replays"] + second["replays"]) > 60


def test_fsdp_is_refused_because_its_parameters_have_no_fixed_address(ranks):
    for seen in (rank["fsdp"] for rank in ranks):
        assert (seen["phase"], "as FSDP does" in seen["reason"]) == ("eager", True), seen
        assert any("gather" in name for name in seen["breaks"])
