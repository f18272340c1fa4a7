"""Unchanged scripts under `workbench watch`, and the checks that run in the caller's process."""

import importlib.util
import subprocess
import sys

import pytest

import workbench
from tests.gpu.running import ROOT, command, lines_of, marked
from tests.raw_records import SCRIPTS, TWINS, command_of

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("store_path")]

FRAMEWORKS = {  # the package that each needs, and its launcher
    "lightning_fit": ("lightning", []),
    "accelerate_loop": ("accelerate", ["-m", "accelerate.commands.launch", "--num_processes=1"]),
    "ddp_step": ("torch", ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", "--master-port=29571"]),
    "jax_training": ("jax", []),
    "kernel_suite": ("pytest", ["-m", "pytest", "-q", "--noconftest", "-p", "no:cacheprovider"]),
}


def watch(name, *arguments):
    return command("watch", f"tests/gpu/scripts/{name}.py", *arguments)


def marks(name, mark="fault"):
    return marked(f"tests/gpu/scripts/{name}.py", mark)


@pytest.mark.parametrize("script", ["shared_pool", "training", "loader_thread", "compiled"])
def test_sound_scripts_show_no_fault(script):
    code, run, _ = watch(*script.split())
    assert (code, run["status"], run["verdict"]) == (0, "done", "no-fault-seen")
    assert run["launches"]["replays"] > 0
    assert run["launches"]["in_graph"] > 0
    assert run["launches"]["dropped"] == 0


def run_twin(name, tmp_path):
    if name.startswith("conditional") and not hasattr(
        pytest.importorskip("torch").cuda.CUDAGraph, "begin_capture_to_if_node"
    ):
        pytest.skip("this torch has no conditional nodes")
    return command("watch", "--", *command_of(name, tmp_path))[1]


@pytest.mark.parametrize(("name", "code"), TWINS.items())
def test_a_faulty_program_is_named_at_its_lines(name, code, tmp_path):
    run = run_twin(name, tmp_path)
    (source,) = (ROOT / SCRIPTS).glob(f"{name}.*")
    assert {finding["line"] for finding in run["findings"] if finding["severity"] != "note"} == marked(source)
    assert lines_of(run, code)


@pytest.mark.parametrize("name", [*(f"{name}-fixed" for name in TWINS), "serving_threads", "new_caches"])
def test_a_sound_program_raises_no_alarm(name, tmp_path):
    assert_quiet(run_twin(name, tmp_path))


@pytest.mark.parametrize("program", FRAMEWORKS)
def test_frameworks_raise_no_alarm(program):
    package, launcher = FRAMEWORKS[program]
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    run = command("watch", "--", sys.executable, *launcher, f"tests/gpu/programs/{program}.py")[1]
    assert_quiet(run)
    assert len(run["processes"]) == 1


def assert_quiet(run):
    assert (run["status"], run["verdict"]) == ("done", "no-fault-seen")
    assert [finding for finding in run["findings"] if finding["severity"] != "note"] == []
    assert run["launches"]["replays"] > 0


def test_a_gpu_process_that_drops_our_environment_leaves_no_verdict():
    code, run, _ = command(
        "watch", "--", "env", "-u", "CUDA_INJECTION64_PATH", sys.executable, f"{SCRIPTS}/training.py"
    )
    assert (code, run["verdict"]) == (3, "inconclusive")
    assert "could not be followed" in run["headline"]


def test_a_check_works_between_two_profiles_of_its_process():
    subprocess.run([sys.executable, f"{SCRIPTS}/profile_then_check.py"], check=True, cwd=ROOT, timeout=60)


def test_a_dead_pointer_is_found_after_the_timeline_is_full():
    code, run, _ = watch("freed_weights")
    (finding,) = run["findings"]
    assert (code, finding["code"], {finding["line"]}) == (1, "dead-pointer", marks("freed_weights"))
    for mark, evidence in zip(("allocated", "used", "fault", "reused"), finding["evidence"], strict=True):
        assert f"freed_weights.py:{marks('freed_weights', mark).pop()}" in evidence


def test_a_script_that_dies_in_capture_keeps_its_recording_and_gets_every_read_back():
    code, run, _ = watch("read_backs")
    assert (code, run["status"], run["verdict"]) == (1, "failed", "uncapturable")
    assert lines_of(run, "host-sync") == marks("read_backs")


def test_a_million_replays_are_counted_and_not_kept():
    code, run, output = command("watch", "benchmarks/many_replays.py", 1_000_000, 1)
    assert (code, run["findings"]) == (0, [])
    assert 1000 <= (kept := run["launches"]["replays"]) <= 50_000
    assert f"leaves out {1_000_000 - kept:,} replays" in run["limits"][0]
    assert "1000000" in output


def test_a_script_runs_as_under_python(tmp_path):
    (tmp_path / "beside.py").write_text("WORD = 'neighbour'\n")
    (tmp_path / "main.py").write_text(
        "import atexit, sys, beside\n"
        "kept = open(__file__ + '.txt', 'w')\n"
        "kept.write('never closed')\n"
        "atexit.register(print, 'at exit')\n"
        "print(__name__, sys.argv[1:], beside.WORD, 'torch' in sys.modules)\n"
    )
    code, run, output = command("watch", tmp_path / "main.py", "--json", "a b")
    assert (code, run["verdict"]) == (0, None)
    assert "__main__ ['--json', 'a b'] neighbour False" in output
    assert "at exit" in output
    assert (tmp_path / "main.py.txt").read_text() == "never closed"


def capture_with_a_drop():
    import torch

    x, y = torch.ones(2, 64, device="cuda")
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.mul_(2)
        with torch.cuda.stream(torch.cuda.default_stream()):
            y.add_(x)  # fault


def test_watch_in_this_process_names_the_line_and_can_be_saved():
    with workbench.watch() as run:
        capture_with_a_drop()
    assert (run.verdict, {finding.line for finding in run.findings}) == ("unsound", marked(__file__))
    assert workbench.show(run.save("mine")).findings == run.findings
    assert "dropped-launch" in run._repr_html_()


def test_strict_watch_raises_as_the_capture_ends():
    import torch

    reached = []
    with pytest.raises(workbench.DroppedLaunch, match=r"y\.add_\(x\)"), workbench.watch(strict=True):
        capture_with_a_drop()
        reached.append(True)
    assert not reached
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


def test_the_gate_passes_a_sound_graph_and_fails_a_broken_one():
    from experiments.faults.decaying_rate import build

    assert set(workbench.testing.assert_graph_sound(build, fixed=True).operations.query("role == 'in_graph'").line) == {
        19,
        20,
    }
    with pytest.raises(AssertionError, match="frozen-value"):
        workbench.testing.assert_graph_sound(build)
