"""The whole path, from the command to the real probe and back, on steps that need only a CPU."""

import contextlib
import json
import signal
import subprocess
import sys

import psutil
import pytest

from workbench.records.events import Samples

STEP = """
import torch

def build(size: int = 8):
    print("building", size)
    if size < 0:
        raise ValueError("a size cannot be negative")
    return torch.relu, (torch.randn(size),)
"""
HANG = """
import os, time

def build():
    print("hanging", os.getpid())
    time.sleep(300)
"""
FAILS_LATE = """
import sys, torch

def build():
    def step(x):
        frame = sys._getframe()
        while frame and "series" not in frame.f_locals:
            frame = frame.f_back
        if frame and len(frame.f_locals["series"][0].values_us) >= 3:
            raise RuntimeError("the cache is full")
        return x * 2

    return step, (torch.randn(8),)
"""
CPU = ("--graph", "off", "--no-timing")


@pytest.fixture
def start(lab, tmp_path):
    """Starts the command in a folder whose `torch.py` would break a child that imported from there."""
    folder = tmp_path / "cwd"
    folder.mkdir()
    (folder / "torch.py").write_text("raise SystemExit('the wrong torch')")
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, "-m", "workbench", *map(str, arguments)]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, cwd=folder, text=True, **pipes))
            stack.callback(process.kill)
            return process

        yield start


def hanging_pid(process):
    return next(int(line.split()[1]) for line in process.stderr if line.startswith("hanging"))


def test_a_timed_run_is_stored_and_only_json_is_on_standard_output(start, lab, write_experiment):
    path = write_experiment("step", STEP)
    process = start("run", "step", "--json", "--graph", "off", "--method", "wall", "--set", "size=32")
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    run = json.loads(stdout)
    assert (run["status"], run["verdict"]) == ("done", None)
    assert [(timing["mode"], timing["method"]) for timing in run["timings"]] == [("eager", "wall")]
    assert "building 32" in stderr and "building 32" in lab.runs.log(run["id"])
    recording = lab.runs.recording(run["id"])
    assert recording.sources[str(path)] == path.read_text()
    assert recording.last(Samples).values_us and "torch" in run["environment"]["versions"]


def test_a_sweep_goes_on_past_a_failure_and_exits_with_its_highest_code(start, lab, write_experiment, tmp_path):
    write_experiment("step", STEP)
    (tmp_path / "sweep.toml").write_text('experiment = "step"\n[sweep]\nsize = [-1, 4]')
    process = start("run", "../sweep.toml", *CPU)
    stdout, stderr = process.communicate()
    done, failed = lab.runs.find()
    assert (process.returncode, failed.status, done.status) == (3, "failed", "done"), stderr
    assert done.id in stdout and "a size cannot be negative" in stdout
    assert "Traceback" in lab.runs.log(failed.id)


def test_a_step_that_raises_during_timing_fails_the_run_and_its_samples_are_kept(start, lab, write_experiment):
    write_experiment("late", FAILS_LATE)
    process = start("run", "late", "--graph", "off", "--method", "wall")
    stdout, _ = process.communicate()
    (run,) = lab.runs.find()
    assert (process.returncode, run.status) == (3, "failed")
    assert "RuntimeError: the cache is full (late.py:9)" in stdout.splitlines()[0]
    assert "Traceback" in lab.runs.log(run.id) and run.summary.timings[0].count >= 3


def test_a_build_that_returns_no_step_is_bad_input(start, write_experiment):
    write_experiment("empty", "def build(): pass")
    process = start("run", "empty", *CPU)
    assert "build" in process.communicate()[0]
    assert process.returncode == 2


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, "cancelled"), (signal.SIGKILL, "interrupted")])
def test_the_child_ends_with_the_command(start, lab, write_experiment, eventually, number, status):
    write_experiment("hang", HANG)
    process = start("run", "hang", "--json", *CPU)
    child = psutil.Process(hanging_pid(process))
    eventually(lambda: "hanging" in lab.runs.log(lab.runs.find()[0].id))
    process.send_signal(number)
    process.wait()
    (run,) = lab.runs.find()
    assert run.status == status and "hanging" in lab.runs.log(run.id)

    def ended():
        with contextlib.suppress(psutil.NoSuchProcess):
            return child.status() == psutil.STATUS_ZOMBIE
        return True

    assert eventually(ended, limit_s=30)
