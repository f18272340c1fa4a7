"""Real processes, pipes and signals. The child is `bare_child.py`; `tests/cli/test_running.py` has the real one."""

import os
import signal
import sys
import textwrap
from pathlib import Path

import psutil
import pytest

from workbench.jobs import child, gpu, local, supervisor, turn
from workbench.jobs.output import MAX_LOG_BYTES
from workbench.lab import Lab, Terminal
from workbench.records.errors import BadInput, NoGpu, StoreError
from workbench.records.events import Stage

HANG = "import time; emit(Stage('hanging')); time.sleep(300)"


@pytest.fixture(autouse=True)
def _bare_child(monkeypatch):
    monkeypatch.setattr(child, "COMMAND", (sys.executable, str(Path(__file__).with_name("bare_child.py"))))


@pytest.fixture
def gpu_lock(monkeypatch, tmp_path):
    """Gets past the check for a GPU, and gives the lock that timed runs then queue on."""
    monkeypatch.setattr(turn, "LOCK_FOLDER", tmp_path)
    monkeypatch.setattr(gpu, "gpu_problem", lambda **_: None)
    monkeypatch.setattr(local, "gpu_problem", lambda: None)
    monkeypatch.setattr(local, "find_gpu", lambda: gpu.Gpu("GPU-test", "", ""))
    return turn.Turn("GPU-test")


@pytest.fixture
def config(lab, write_experiment):
    def make(body, name="job", **settings):
        write_experiment(name, "def build(n: int = 0): pass\n" + textwrap.dedent(body))
        return lab.catalogue.resolve(name, **{"graph": "off", "methods": []} | settings)

    return make


def stages(lab, run_id):
    return [stage.name for stage in lab.runs.recording(run_id).all(Stage)]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_clocks_child_follows_the_traced_one_into_the_same_recording(lab, config):
    (run_id,) = lab.jobs.submit(
        config("print(task.role, os.getpid(), '--ready' in sys.orig_argv)", methods=["wall"]), "tag"
    )
    run = lab.runs.wait(run_id)
    assert (run.status, run.label, run.exit_code) == ("done", "tag", 0)
    assert stages(lab, run_id) == ["traced", "clocks"]
    traced, clocks = (line.split() for line in lab.runs.log(run_id).splitlines())
    assert traced[1] != clocks[1] and clocks[2] == "True"


def test_cupti_alone_needs_no_second_child(lab, config, gpu_lock):
    (run_id,) = lab.jobs.submit(config("", methods=["cupti"]))
    assert (lab.runs.wait(run_id).status, stages(lab, run_id)) == ("done", ["traced"])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("os.kill(os.getpid(), 11)", "crashed with SIGSEGV"),
        ("os.kill(os.getpid(), 9)", "ran out of memory"),
        ("os._exit(7)", "exited with code 7 before it had finished. Its last output: last words"),
        ("os._exit(0)", "exited with code 0 before it had finished"),
        ("sys.exit()", "exited with code 0 before it had finished"),
        ("os.write(int(sys.orig_argv[3]), b'\\1\\0\\0\\0x')", "damaged"),
    ],
)
def test_a_death_is_a_failed_run_with_its_cause_and_log(lab, config, body, cause):
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); print('last words')\n"
    (run_id,) = lab.jobs.submit(config(prelude + body, methods=["wall"]))
    run = lab.runs.wait(run_id)
    assert (run.status, run.exit_code) == ("failed", 3)
    assert cause in run.error
    assert "last words" in lab.runs.log(run_id)
    assert stages(lab, run_id) == ["traced"]


def test_one_failed_point_does_not_end_a_sweep(lab, config):
    ids = lab.jobs.submit(config("assert params['n'] != 2", sweep={"n": [1, 2, 3]}))
    runs = [lab.runs.wait(run_id) for run_id in ids]
    assert [(run.config.params["n"], run.status) for run in runs] == [(1, "done"), (2, "failed"), (3, "done")]
    assert lab.runs.find(sweep=runs[0].sweep) == runs[::-1]


def test_a_large_chunk_and_a_flood_of_output_arrive_whole_and_bounded(lab, config):
    body = "emit(Stage(os.urandom(1 << 20).hex())); emit(Stage('end')); print('x' * (4 << 20)); print('the tail')"
    (run_id,) = lab.jobs.submit(config(body))
    assert lab.runs.wait(run_id).status == "done"
    assert [len(name) for name in stages(lab, run_id)] == [6, 2 << 20, 3]
    log = lab.runs.log(run_id)
    assert log.endswith("the tail\n") and "left out" in log[:60] and len(log) < MAX_LOG_BYTES + 60


def test_cancel_through_the_store_lets_the_child_flush_and_skips_a_queued_point(lab, config, eventually):
    first, second = lab.jobs.submit(config(f"try:\n  {HANG}\nfinally:\n  emit(Stage('flushed'))", sweep={"n": [1, 2]}))
    eventually(lambda: lab.runs.get(first).stage == "hanging")
    with Lab() as other:
        other.runs.cancel(second)
        assert (other.runs.get(first).status, other.runs.get(second).status) == ("running", "cancelled")
        other.runs.cancel(first)
    assert lab.runs.wait(first).status == "cancelled"
    lab.close()
    assert (stages(lab, first), stages(lab, second)) == (["traced", "hanging", "flushed"], [])


def test_nothing_outlives_a_cancel(lab, config, eventually, monkeypatch):
    monkeypatch.setattr(supervisor, "_PERSUASION", ((signal.SIGINT, 0.1), (signal.SIGTERM, 0.1)))
    body = f"""
        import signal, subprocess
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, signal.SIG_IGN)
        print(os.getpid(), subprocess.Popen(["sleep", "300"]).pid)
        print(subprocess.Popen(["sleep", "300"], start_new_session=True, env={{"PATH": os.defpath}}).pid)
        subprocess.run("sleep 300 & echo $!", shell=True, start_new_session=True)
        {HANG}
    """
    (run_id,) = lab.jobs.submit(config(body))
    eventually(lambda: lab.runs.get(run_id).stage == "hanging")
    lab.close()
    assert lab.runs.get(run_id).status == "cancelled"
    pids = list(map(int, lab.runs.log(run_id).split()))
    assert len(pids) == 4
    assert eventually(lambda: all(map(is_gone, pids)), limit_s=20)


def test_the_time_limit_fails_the_run(lab, config):
    run = lab.runs.wait(*lab.jobs.submit(config(HANG, timeout_s=0.3)))
    assert (run.status, run.exit_code) == ("failed", 3)
    assert "time limit of 0.3 s" in run.error


def test_a_timed_run_waits_its_turn_and_an_untimed_one_does_not(lab, config, gpu_lock, eventually):
    assert gpu_lock.take()
    (timed,) = lab.jobs.submit(config(HANG, name="timed", methods=["wall"]))
    eventually(lambda: lab.runs.get(timed).stage == supervisor.WAITING)
    assert lab.runs.wait(*lab.jobs.submit(config(""))).status == "done"
    assert (lab.runs.get(timed).status, stages(lab, timed)) == ("queued", [])
    gpu_lock.release()
    eventually(lambda: lab.runs.get(timed).stage == "hanging")
    assert not gpu_lock.take()
    lab.runs.cancel(timed)
    lab.runs.wait(timed)
    assert gpu_lock.take()


def test_a_ready_child_is_used_and_replaced(lab, config, gpu_lock, eventually):
    with Lab(keep_ready=True) as eager:
        standby = eager._runner.standby
        first = eventually(lambda: standby.pid)
        os.kill(first, signal.SIGKILL)
        second = eventually(lambda: standby.pid != first and standby.pid)
        run = eager.runs.wait(*eager.jobs.submit(config("print(os.getpid())")))
        assert int(eager.runs.log(run.id)) == second
        third = eventually(lambda: standby.pid)
    assert third != second and is_gone(third)


def test_a_watched_script_has_the_callers_streams_and_folder(lab, gpu_lock, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.py").write_text("print(input(), *task.arguments[1:], os.getcwd()); print('warn', file=sys.stderr)")
    Path("in").write_text("typed\n")
    with open("in") as stdin, open("out", "w") as stdout, open("err", "w") as stderr:
        terminal = Terminal(stdin.fileno(), stdout.fileno(), stderr.fileno())
        run = lab.runs.wait(lab.jobs.watch("a.py", ["--json"], terminal=terminal))
    assert (run.status, run.command) == ("done", ("a.py", "--json"))
    assert (Path("out").read_text(), Path("err").read_text()) == (f"typed a.py --json {tmp_path}\n", "warn\n")
    assert "typed" in lab.runs.log(run.id) and "warn" in lab.runs.log(run.id)


def test_bad_input_is_reported_before_a_missing_gpu(lab, config, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    needy = config("", graph="capture")
    with pytest.raises(BadInput, match="no parameter"):
        lab.jobs.submit(needy.model_copy(update={"params": {"m": 1}}))
    with pytest.raises(BadInput, match="no such file"):
        lab.jobs.watch("absent.py")
    for start in (lambda: lab.jobs.submit(needy), lab.jobs.calibrate):
        with pytest.raises(NoGpu):
            start()
    assert lab.runs.count() == 0


def test_a_store_that_will_not_open_leaves_no_child(lab, config, store_path):
    store_path.write_text("no database " * 100)
    before = set(psutil.Process().children())
    with pytest.raises(StoreError):
        lab.jobs.submit(config(HANG, methods=["wall"]))
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("visible", "uuid"),
    [
        (None, "GPU-aa"),
        ("1,0", "GPU-bb"),
        ("GPU-b", "GPU-bb"),
        ("MIG-c", "MIG-c"),
        ("", None),
        ("-1", None),
        ("2", None),
    ],
)
def test_cuda_visible_devices_picks_the_gpu(visible, uuid):
    picked = gpu.pick_visible([gpu.Gpu("GPU-aa", "", ""), gpu.Gpu("GPU-bb", "", "")], visible)
    assert (picked and picked.uuid) == uuid
