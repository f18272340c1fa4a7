"""KernelBench problems and flashinfer-bench solutions on a real GPU."""

import json
import shutil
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


@pytest.fixture
def edited(tmp_path):
    """A shipped solution in a trace set of its own, with some of its source replaced."""

    def edit(name, *replacements):
        path = shutil.copytree(SHIPPED / "flashinfer", tmp_path / "set") / f"solutions/{name}.json"
        solution = json.loads(path.read_text())
        for old, new in replacements:
            (source,) = (source for source in solution["sources"] if old in source["content"])
            source["content"] = source["content"].replace(old, new)
        path.write_text(json.dumps(solution))
        return path

    return edit


def marked_finding(done, code, file, verdict="unsound"):
    assert done.summary.verdict == verdict
    (finding,) = (finding for finding in done.summary.findings if finding.code == code)
    assert Path(finding.file).name == file
    assert Path(finding.file).read_text().splitlines()[finding.line - 1].endswith("// fault")
    return finding


@pytest.mark.parametrize("name", ["cuda_with_stream", "cuda_extension"])
def test_a_cuda_solution_on_the_callers_stream_is_sound_and_timed(run, name):
    done = run(f"flashinfer/solutions/{name}", methods="cupti,wall", budget_s=0.1)

    assert (done.summary.verdict, done.summary.launches.dropped) == ("sound", 0)
    assert done.summary.timings and all(timing.trusted for timing in done.summary.timings)


def test_a_cuda_launch_with_no_stream_is_unsound_at_its_line(run):
    dropped = marked_finding(run("flashinfer/solutions/cuda_no_stream"), "dropped-launch", "kernel.cu")

    assert "TVMFFIEnvGetStream" in dropped.fix


def test_a_cuda_extension_whose_last_statement_has_no_stream_is_unsound_at_its_line(run, edited):
    launch = ", 0, stream>>>(partial, out, scale);", ">>>(partial, out, scale);  // fault"

    dropped = marked_finding(run(edited("cuda_extension", launch)), "dropped-launch", "kernel.cu")

    assert "getCurrentCUDAStream" in dropped.fix


def test_a_cuda_solution_that_waits_for_its_stream_is_uncapturable_at_that_line(run, edited):
    wait = "scale);\n}", "scale);\n  cudaStreamSynchronize(stream);  // fault\n}"

    marked_finding(run(edited("cuda_with_stream", wait)), "host-sync", "kernel.cu", "uncapturable")


def test_a_cuda_solution_may_call_cublas_and_the_driver(run, edited):
    headers = "constexpr int WIDTH", "#include <cublas_v2.h>\n#include <cuda.h>\nconstexpr int WIDTH"
    calls = """scale);
      static cublasHandle_t handle;
      if (!handle) cublasCreate(&handle);
      cublasSetStream(handle, stream);
      float one = 1;
      cublasSscal(handle, WIDTH, &one, static_cast<float*>(out.data_ptr()), 1);
      cuMemsetD32Async(reinterpret_cast<CUdeviceptr>(partial), 0, WIDTH, stream);
    }"""

    assert run(edited("cuda_with_stream", headers, ("scale);\n}", calls))).summary.verdict == "sound"


def test_a_cuda_error_is_shown_in_the_words_of_nvcc(lab, edited, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    path = edited("cuda_with_stream", ("total * scale", "total * scael"))

    done = lab.runs.wait(lab.jobs.submit(lab.catalogue.resolve(path))[0])

    assert done.exit_code == 2
    assert done.error.splitlines()[1] == 'kernel.cu(20): error: identifier "scael" is undefined'
