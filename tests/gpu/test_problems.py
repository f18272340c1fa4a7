"""KernelBench problems and flashinfer-bench solutions on a real GPU."""

import json
from pathlib import Path

import pytest

from workbench.catalogue.folders import SHIPPED
from workbench.records.events import Problem

pytestmark = pytest.mark.gpu


@pytest.fixture
def run(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def finished(target, **settings):
        done = lab.runs.wait(lab.jobs.submit(lab.catalogue.resolve(target, **{"methods": ""} | settings))[0])
        print(done.name, done.summary, lab.runs.log(done.id), sep="\n")
        assert done.status == "done", done.error
        return done

    return finished


def test_a_kernelbench_model_new_is_sound_at_sizes_of_our_choosing(run):
    done = run("kernelbench/linear_bias_relu", sets=["batch_size=32", "in_features=64"])

    assert done.summary.verdict == "sound"
    assert {check.name: check.passed for check in done.summary.checks}["Step equals its reference"]


def test_a_kernelbench_model_new_that_differs_from_model_is_unsound(run, write_experiment):
    source = (SHIPPED / "kernelbench/linear_bias_relu.py").read_text().replace("value * scale", "value")

    done = run(write_experiment("unscaled", source))

    assert done.summary.verdict == "unsound"
    assert "wrong-output" in {finding.code for finding in done.summary.findings}


def test_a_kernelbench_problem_alone_is_sound(run):
    assert run("kernelbench/conv_norm_pool").summary.verdict == "sound"


def test_a_solution_that_drops_a_launch_in_its_own_capture_is_unsound_at_its_line(run):
    path = SHIPPED / "flashinfer/solutions/graphed_no_stream.json"
    lines = json.loads(path.read_text())["sources"][0]["content"].splitlines()

    done = run(path)

    assert (done.summary.verdict, done.exit_code) == ("unsound", 1)
    (dropped,) = (finding for finding in done.summary.findings if finding.code == "dropped-launch")
    assert Path(dropped.file).name == "main.py"
    assert lines[dropped.line - 1].endswith("# fault")


def test_the_same_solution_with_a_stream_is_sound_and_timed(run, lab):
    done = run("flashinfer/solutions/graphed_with_stream", methods="cupti,wall", budget_s=0.1)

    assert done.summary.verdict == "sound"
    assert done.summary.launches.dropped == 0
    assert [timing.trusted for timing in done.summary.timings] == [True, True]
    assert lab.runs.recording(done.id).last(Problem).workload["axes"] == {"rows": 64}


def test_a_solution_that_returns_its_output_is_captured_by_us(run):
    done = run("flashinfer/solutions/triton_split", sets=["workload=rows-1024"])

    assert (done.config.graph, done.summary.verdict) == ("capture", "sound")
