"""`workbench run --ray` against a real cluster, with CPU steps. The store is a SQLite file that only the caller has."""

import json
import os
import signal
import subprocess
import sys
import textwrap

import pytest

from tests.remote import cluster as ray

HANGING = """
    import subprocess, time
    subprocess.Popen(["sleep", "31415"], start_new_session=True)
    def build():
        print("hanging", flush=True)
        time.sleep(600)
"""


@pytest.fixture(scope="module")
def cluster():
    if problem := ray.problem():
        pytest.skip(problem)
    with ray.running() as cluster:
        yield cluster


@pytest.fixture
def start(cluster, lab, tmp_path):
    started = []

    def start(*arguments, token=cluster.token):
        command = cluster.enter(sys.executable, *arguments)
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        environment = os.environ | {"RAY_AUTH_TOKEN": token, "WORKBENCH_RAY": ray.URL * (arguments[0] == "-c")}
        started.append(subprocess.Popen(command, env=environment, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def run(start):
    return lambda *given, **token: start("-m", "workbench", "run", "--ray", ray.URL, "--json", *given, **token)


@pytest.fixture
def hanging(run, lab, write_experiment, eventually):
    """A command whose run has printed, which shows that output comes back while the run goes."""

    def hang(*options):
        command = run(write_experiment("hang", HANGING), "--graph", "off", "--no-timing", *options)
        eventually(
            lambda: command.poll() is not None or any("hanging" in lab.runs.log(each.id) for each in lab.runs.find())
        )
        assert [(each.status, bool(each.stage)) for each in lab.runs.find()] == [("running", True)], (
            command.communicate()
        )
        return command

    return hang


def result(command):
    stdout, stderr = command.communicate()
    assert stdout, stderr
    return json.loads(stdout), stderr


def test_a_sweep_takes_its_source_along_and_one_gpu_and_process_for_each_run(run, lab, cluster, tmp_path):
    (tmp_path / "helper.py").write_text("SCALE = float(open('scale.txt').read())")
    (tmp_path / "scale.txt").write_text("2.5")
    source = """
        import os, sys, torch, helper
        def build(rows: int = 1):
            assert rows != 8, "too many"
            print("on", os.environ["CUDA_VISIBLE_DEVICES"], os.getpid(), helper.SCALE, os.environ["RAY_AUTH_TOKEN"])
            print("sent", "runtime_resources" in __file__)
            return (lambda x: x * helper.SCALE), (torch.ones(rows),)
    """
    (tmp_path / "step.py").write_text(textwrap.dedent(source))
    config = 'experiment = "step.py"\ngraph = "off"\nmethods = ["wall"]\nbudget_s = 0.02\nsweep.rows = [4, 8]'
    (tmp_path / "sweep.toml").write_text(config)
    (good, bad), stderr = result(command := run(tmp_path / "sweep.toml"))

    assert (good["status"], bad["status"], command.returncode) == ("done", "failed", 3)
    assert [(timing["mode"], timing["method"]) for timing in good["timings"]] == [("eager", "wall")]
    assert "too many (step.py:4)" in bad["error"] and f'"{tmp_path}/step.py", line 4' in lab.runs.log(bad["id"])
    lines = {tuple(line.split()) for line in lab.runs.log(good["id"]).splitlines() if line.startswith(("on ", "sent "))}
    assert {line[:2] + line[3:] for line in lines} == {("on", "0", "2.5", "***"), ("sent", "True")} and len(lines) == 3
    assert lab.runs.recording(good["id"]).sources[str(tmp_path / "step.py")] == textwrap.dedent(source)
    assert cluster.token not in stderr
    assert "Waiting for a GPU on the Ray cluster" in stderr


def test_a_wrong_token_is_one_message_that_does_not_repeat_it(run, lab):
    said, stderr = result(command := run("kernels/softmax", token="not-the-token"))
    assert "refused access" in said["error"] and "not-the-token" not in stderr
    assert (command.returncode, lab.runs.count()) == (3, 0)


def test_the_app_runs_there_though_this_machine_has_no_gpu(start, lab):
    code = """if True:
        from tests.ui import driving
        app = driving.press(driving.open_page(driving.links.RUN), "start")
        list(driving.while_running(app))
        print(driving.text(app))
    """
    stdout, stderr = start("-c", code).communicate()
    assert "The Ray worker cannot run it" in stdout or [each.status for each in lab.runs.find()] == ["done"], stderr


def test_cancel_ends_the_run_and_all_that_it_started(hanging, run, lab, cluster, eventually):
    command = hanging()
    behind = run("hang", "--graph", "off", "--no-timing")
    eventually(lambda: "Waiting for a GPU" in lab.runs.find()[0].stage)
    behind.send_signal(signal.SIGINT)
    assert result(behind)[0]["status"] == "cancelled"
    assert cluster.processes("31415")
    lab.runs.cancel(lab.runs.find()[1].id)
    assert result(command)[0]["status"] == "cancelled"
    assert eventually(lambda: not cluster.processes("31415") and not cluster.processes("workbench."))


def test_a_job_whose_caller_died_ends_at_its_time_limit(run, lab, write_experiment, cluster, eventually):
    command = run(write_experiment("hang", HANGING), "--graph", "off", "--no-timing", "--timeout", 5)
    eventually(lambda: [each.status for each in lab.runs.find()] == ["running"])
    command.kill()
    command.wait()
    assert [each.status for each in lab.runs.find()] == ["interrupted"]
    assert eventually(lambda: not cluster.processes("31415") and not cluster.processes("workbench."))


def test_a_lost_node_fails_its_run_and_the_next_goes_to_a_cpu(hanging, run, lab, cluster, write_experiment):
    """Last, since the node stays lost."""
    command = hanging()
    cluster.lose_the_worker_node()
    lost, _ = result(command)
    assert (lost["status"], command.returncode) == ("failed", 3) and "worker was lost" in lost["error"]
    assert "hanging" in lab.runs.log(lost["id"])

    path = write_experiment("small", "import torch\ndef build(): return torch.neg, (torch.ones(2),)")
    after, stderr = result(run(path, "--graph", "off", "--no-timing"))
    assert after["status"] == "done" and "Waiting for a CPU" in stderr
