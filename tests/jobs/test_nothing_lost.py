"""A store that fails under a live run, and a supervisor that is killed over one."""

import errno
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from sqlalchemy import event

from workbench.jobs import child
from workbench.lab import Lab
from workbench.records.errors import StoreError
from workbench.records.events import Stage

BARE = (sys.executable, str(Path(__file__).with_name("bare_child.py")))
GATED = """
    import time
    def build(): pass
    emit(Stage("before"))
    while not os.path.exists(task.path + ".go"):
        time.sleep(0.01)
    emit(Stage(os.urandom(1 << 17).hex()))
    print("after")
"""


@pytest.fixture
def gated(lab, write_experiment, eventually, monkeypatch, tmp_path):
    """A run that has stored a little, and a function that lets it emit much more and end."""
    monkeypatch.setattr(child, "COMMAND", BARE)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    path = write_experiment("gated", GATED)
    (run_id,) = lab.jobs.submit(lab.catalogue.resolve("gated", graph="off", methods=[]))
    eventually(lambda: lab.runs.get(run_id).stage == "before")
    return run_id, Path(f"{path}.go").touch


def refuse(*_, **__):
    raise StoreError("The store cannot be reached.")


def fill(lab):
    """SQLite's own limit on its size, which it reports as a full disk."""
    event.listen(lab.store._database._engine, "checkout", lambda raw, *_: raw.execute("PRAGMA max_page_count = 1"))


def assert_whole(lab, run):
    assert (run.status, lab.runs.log(run.id)) == ("done", "after\n")
    assert [len(stage.name) for stage in lab.runs.recording(run.id).all(Stage)] == [6, 6, 1 << 18]


def saved_as(run):
    return Path(shlex.split(run.error.split("`")[1])[-1])


def test_a_result_that_a_full_store_refuses_is_saved_as_a_bundle(lab, gated, tmp_path):
    run_id, release = gated
    fill(lab)
    release()
    run = lab.runs.wait(run_id)
    assert (run.status, run.exit_code) == ("failed", 3) and "full disk" in run.error
    assert saved_as(run).parent == tmp_path / "data/workbench/unstored" and lab.runs.find() == [run]
    with Lab() as later:
        assert_whole(later, *later.exchange.import_file(saved_as(run)))


def test_a_follower_outlasts_a_store_that_cannot_even_be_read(lab, gated, monkeypatch, tmp_path):
    run_id, release = gated
    (tmp_path / "data").write_text("a file, where the data folder should be")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(lab.store._database, "_open", refuse)
    assert lab.runs.get(run_id).status == "running"
    release()
    assert saved_as(lab.runs.wait(run_id)).parent == tmp_path


def test_with_no_room_anywhere_it_says_so_and_leaves_no_half_of_a_file(lab, gated, monkeypatch, tmp_path):
    def no_room(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run_id, release = gated
    monkeypatch.setattr(os, "fsync", no_room)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    fill(lab)
    release()
    assert "could not be saved as a bundle either" in lab.runs.wait(run_id).error
    assert not list(tmp_path.rglob("*.wbz"))


def test_a_write_whose_answer_was_lost_is_not_made_twice(lab, gated, monkeypatch):
    run_id, release = gated
    append = lab.store.append

    def unanswered(run_id, new=(), **more):
        append(run_id, new, **more)
        if new:
            monkeypatch.setattr(lab.store, "append", append)
            refuse()
        return True

    monkeypatch.setattr(lab.store, "append", unanswered)
    release()
    assert_whole(lab, lab.runs.wait(run_id))


def test_a_run_that_others_took_for_dead_keeps_its_end_in_a_bundle(lab, gated, monkeypatch, eventually):
    run_id, release = gated
    monkeypatch.setattr(lab.store, "is_wanted", lambda _: True)  # as if it had slept through the change
    with Lab() as other:
        other.store.finish(run_id, "interrupted")
        release()
        run = eventually(lambda: lab.runs.get(run_id).error and lab.runs.get(run_id))
        assert_whole(other, *other.exchange.import_file(saved_as(run)))
        assert other.runs.get(run_id).status == "interrupted"


def test_a_killed_supervisor_takes_along_a_child_that_holds_the_gil(lab, write_experiment, eventually):
    write_experiment("stuck", "import ctypes\ndef build(): pass\nprint(os.getpid())\nctypes.PyDLL(None).sleep(300)")
    code = f"""if True:
        from workbench.jobs import child
        from workbench.lab import Lab
        child.COMMAND = {BARE}
        lab = Lab()
        lab.runs.wait(*lab.jobs.submit(lab.catalogue.resolve("stuck", graph="off", methods=[])))
    """
    with subprocess.Popen([sys.executable, "-c", code]) as supervisor:
        stuck = psutil.Process(int(eventually(lambda: "".join(lab.runs.log(run.id) for run in lab.runs.find()))))
        supervisor.kill()
    assert eventually(lambda: not stuck.is_running() or stuck.status() == psutil.STATUS_ZOMBIE)
    (run,) = lab.runs.find()
    assert (run.status, lab.runs.log(run.id)) == ("interrupted", f"{stuck.pid}\n")
