"""`pytest --cuda-graphs`, on the stand-in driver."""

import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.recorded import ROOT

# All that stands between the plugin and the stand-in is the question whether there is a GPU, and torch's start.
PRETENCE = """
import contextlib, sys, types
import workbench.jobs.gpu

@contextlib.contextmanager
def observing(emit, sites, *, needs_gpu, **options):
    from workbench.probe.tracing.tracer import Tracer
    with Tracer(emit, sites, **options) as tracer:
        yield tracer

workbench.jobs.gpu.gpu_problem = lambda: None
sys.modules["workbench.probe.tasks"] = types.SimpleNamespace(observing=observing)
"""
SUITE = """
import pytest
from driver import *
from workbench.api.standing import StandingWatch

def captured(buffer, stream=STREAM):
    with capture() as replay:
        launch(buffer)
        launch(buffer, stream)
    return replay

@pytest.fixture(scope="module")
def shared():
    return (buffer := allocate()), captured(buffer)

@pytest.fixture
def faulty():
    return captured(allocate(), 0)

@pytest.fixture
def faulty_at_the_end():
    yield
    captured(allocate(), 0)

@pytest.mark.parametrize("stream", [0, STREAM, 0])
def test_stream(stream):
    captured(allocate(), stream)()

def test_fixture(faulty):
    faulty()

def test_teardown(faulty_at_the_end):
    pass

@pytest.mark.allow_graph_faults("dropped-launch")
def test_allowed(faulty):
    pass

@pytest.mark.allow_graph_faults("empty-graph")
def test_another_is_allowed(faulty):
    pass

def test_own_error(faulty):
    raise KeyError("its own")

def test_handled_failure():
    with capture():
        launch_badly()

def test_raised_failure():
    with capture():
        launch_badly()
        raise RuntimeError("refused")

def test_first_use(shared):
    shared[1]()

def test_later_use(shared):
    free(shared[0])
    shared[1]()

def test_own_watch():
    captured(allocate(), 0)
    with StandingWatch.aside():
        captured(allocate(), 0)

def test_after_it():
    captured(allocate())()
"""


def pytest_in(folder, *arguments, path=()):
    paths = os.pathsep.join(map(str, [ROOT, folder, *path]))
    variables = {"PYTHONPATH": paths, "LD_LIBRARY_PATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "workbench.pytest_plugin", "--strict-markers", *arguments]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    print(done.stdout, done.stderr)
    return done


@pytest.fixture
def audit(stand_in, tmp_path):
    (tmp_path / "pretence.py").write_text(PRETENCE)
    (tmp_path / "test_suite.py").write_text(SUITE)

    def audit(*arguments):
        done = pytest_in(tmp_path, "-p", "pretence", "--junitxml=out.xml", *arguments, path=[stand_in])
        cases = ElementTree.parse(tmp_path / "out.xml").iter("testcase")
        return {case.get("name"): case[0].text for case in cases if len(case)}, done.stdout

    return audit


def test_each_fault_fails_its_own_test_and_no_other(audit):
    failed, output = audit("--cuda-graphs", "test_suite.py")

    dropped = {name for name, text in failed.items() if text.startswith("dropped-launch at test_suite.py:9\n")}
    assert dropped == {
        *("test_stream[0_0]", "test_stream[0_1]", "test_fixture", "test_teardown"),
        *("test_another_is_allowed", "test_own_watch"),
    }
    assert failed.keys() - dropped == {"test_own_error", "test_raised_failure", "test_later_use"}
    assert "its own" in failed["test_own_error"]
    assert "captured earlier, for test_suite.py::test_first_use." in failed["test_later_use"]
    assert output.count("Captured CUDA graphs call") == 2
    assert "capture-failed at" in output
    assert "Faults in 9 tests." in output


def test_workers_report_to_their_controller_and_verify_says_what_it_could_not_compare(audit):
    failed, output = audit("-p", "xdist", "-n2", "--cuda-graphs=verify", "-k", "test_stream")

    assert sorted(failed) == ["test_stream[0_0]", "test_stream[0_1]"]
    assert "and 2 more: The graph of test_suite.py:7 was not compared, since" in output
    assert "3 graphs audited, and 0 compared with eager. Faults in 2 tests." in output


def test_without_the_flag_nothing_is_imported_and_with_no_gpu_the_flag_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "test_light.py").write_text(
        "import sys, pytest\n@pytest.mark.allow_graph_faults\ndef test_light():\n"
        "    loaded = {name for name in sys.modules if name.startswith(('workbench', 'torch', 'numpy'))}\n"
        "    assert loaded == {'workbench', 'workbench.pytest_plugin'}\n"
    )

    assert pytest_in(tmp_path).returncode == 0
    refused = pytest_in(tmp_path, "--cuda-graphs")
    assert (refused.returncode, "cannot audit anything here" in refused.stderr) == (4, True)
