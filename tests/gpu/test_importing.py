"""Traces that the installed torch.profiler writes on a real GPU, with and without Python stacks."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.gpu

SCRIPT = """\
import torch
from torch.profiler import profile

x, position = torch.ones(1024, device="cuda"), torch.zeros(1, dtype=torch.long, device="cuda")


def stray():
    with torch.cuda.stream(torch.cuda.default_stream()):
        x.add_(1)


for name, with_stack in (("plain", False), ("stacks", True)):
    with profile(with_stack=with_stack) as profiler:
        random, fixed = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with torch.cuda.graph(random):
            noisy = torch.nn.functional.dropout(x)
        with torch.cuda.graph(fixed):
            doubled = x * 2
            stray()
        for graph in (random, fixed) * 3:
            position.fill_(1)
            position.fill_(2)
            graph.replay()
        torch.cuda.synchronize()
    profiler.export_chrome_trace(f"{name}.json")
"""


def test_the_users_fills_are_not_a_prologue_and_stacks_name_the_function(lab, tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    subprocess.run([sys.executable, "train.py"], cwd=tmp_path, check=True)

    (plain,), (stacks,) = (lab.exchange.import_file(tmp_path / f"{name}.json") for name in ("plain", "stacks"))

    for run in (plain, stacks):
        launches = run.summary.launches
        assert (launches.replays, launches.in_graph, launches.prologue, launches.dropped) == (6, 6, 6, 1)
    dropped = stacks.summary.findings[0]
    assert (dropped.code, dropped.file.endswith("train.py"), dropped.line) == ("dropped-launch", True, 7)
