"""KernelBench problems and flashinfer-bench solutions: reading them, and running them on the CPU."""

import copy
import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.damage import damaged, mutated
from workbench.catalogue.flashinfer import read_solution
from workbench.catalogue.folders import SHIPPED
from workbench.probe.problems.choice import builder_for
from workbench.records.errors import BadInput

PROBLEM = """
    import torch

    class Model(torch.nn.Module):
        def __init__(self, width):
            super().__init__()
            self.linear = torch.nn.Linear(width, out_width)

        def forward(self, x):
            return self.linear(x)

    class ModelNew(Model):
        def forward(self, x):
            return x @ self.linear.weight.T + self.linear.bias * bias_share

    source = "__global__ void nothing() {}"
    batch, width = 2, 1 << 3
    out_width = width * 2
    shape = (3, 5)
    bias_share = 1.0

    def get_inputs():
        return [torch.randn(batch, *shape, width)]

    def get_init_inputs():
        return [width]
"""
DEFINITION = {
    "name": "scaled",
    "op_type": "elementwise",
    "axes": {"n": {"type": "var"}, "width": {"type": "const", "value": 4}},
    "inputs": {"x": {"shape": ["n", "width"], "dtype": "float32"}, "k": {"shape": None, "dtype": "float32"}},
    "outputs": {"y": {"shape": ["n", "width"], "dtype": "float32"}},
    "reference": "def run(x, k):\n    return x * k\n",
}
SOLUTION = {
    "name": "in place",
    "definition": "scaled",
    "author": "tests",
    "spec": {"language": "python", "target_hardware": ["cpu"], "entry_point": "pkg/main.py::run"},
    "sources": [
        {"path": "pkg/main.py", "content": "from .ops import scale\ndef run(x, k, y):\n    y.copy_(scale(x, k))\n"},
        {"path": "pkg/ops.py", "content": "def scale(x, k):\n    return k * x\n"},
    ],
}
WORKLOAD = {"uuid": "w1", "axes": {"n": 3}, "inputs": {"x": {"type": "random"}, "k": {"type": "scalar", "value": 2.5}}}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("sys.path", list(sys.path))


def write_set(folder, solution=SOLUTION, definition=DEFINITION, workload=WORKLOAD, encoding="utf-8"):
    folder.mkdir(exist_ok=True)
    line = {"definition": "scaled", "workload": workload}
    for name, document in {"solution.json": solution, "definition.json": definition, "workloads.jsonl": line}.items():
        (folder / name).write_text(json.dumps(document) + "\r\n", encoding=encoding)
    return folder / "solution.json"


def changed(spec=(), **fields):
    return copy.deepcopy(SOLUTION) | {"spec": SOLUTION["spec"] | dict(spec)} | fields


def returning(body):
    source = {"path": "main.py", "content": f"def run(x, k):\n    return {body}\n"}
    return changed({"destination_passing_style": False, "entry_point": "main.py::run"}, sources=[source])


def build(lab, target, **sets):
    config = lab.catalogue.resolve(target, sets=sets)
    return builder_for(str(target), config.params, 0, lambda event: None)()


def run_on_cpu(lab, target, *sets, methods=""):
    return lab.runs.wait(
        lab.jobs.submit(lab.catalogue.resolve(target, sets=sets, graph="off", methods=methods, budget_s=0.05))[0]
    )


def test_a_problems_numbers_are_parameters_and_its_strings_are_not(lab, write_experiment):
    write_experiment("problem", PROBLEM)

    defaults = {param.name: param.default for param in lab.catalogue.experiment("problem").params}

    sizes = {"batch": 2, "width": 8, "out_width": None, "shape_0": 3, "shape_1": 5, "bias_share": 1.0}
    assert defaults == sizes | {"precision": "as-written", "model": "ModelNew", "rtol": None, "atol": None}


def test_a_derived_size_follows_the_one_that_was_set(lab, write_experiment):
    workload = build(lab, write_experiment("problem", PROBLEM), width=4, shape_1=7, precision="BF16")

    output = workload.step(*workload.inputs)

    assert (output.shape, str(output.dtype), workload.rtol) == ((2, 3, 7, 8), "torch.bfloat16", 1e-2)


def test_model_new_is_checked_against_model(lab, write_experiment):
    path = write_experiment("problem", PROBLEM)

    right, wrong = run_on_cpu(lab, path), run_on_cpu(lab, path, "bias_share=0")

    assert (right.status, right.summary.verdict) == ("done", None), lab.runs.log(right.id)
    assert "matches its reference" in right.summary.headline
    assert (wrong.summary.verdict, wrong.summary.findings[0].code) == ("unsound", "wrong-output")


def test_model_new_without_its_problem_is_told_what_it_lacks(lab, write_experiment):
    with pytest.raises(BadInput, match="lacks Model and get_inputs and get_init_inputs"):
        lab.catalogue.resolve(write_experiment("lone", "class ModelNew: ..."))


def test_only_a_solution_with_a_graph_of_its_own_is_left_uncaptured(lab):
    modes = {
        name: lab.catalogue.resolve(f"flashinfer/solutions/{name}").graph
        for name in ("graphed_no_stream", "triton_split")
    }

    assert modes == {"graphed_no_stream": "off", "triton_split": "capture"}
    assert (
        lab.catalogue.resolve(SHIPPED / "flashinfer/solutions/graphed_no_stream.json", graph="capture").graph
        == "capture"
    )


def test_a_destination_passing_solution_runs_and_exports_with_its_own_workload(lab, tmp_path):
    run = run_on_cpu(lab, write_set(tmp_path / "mon dossier é"), "n=5", methods="wall")

    assert (run.status, run.summary.verdict) == ("done", None), lab.runs.log(run.id)
    trace = json.loads(lab.exchange.export([run.id], "flashinfer"))
    assert (trace["definition"], trace["solution"]) == ("scaled", "in place")
    assert trace["workload"] == WORKLOAD | {"uuid": "w1,n=5", "axes": {"n": 5}}
    assert trace["evaluation"]["status"] == "PASSED"
    assert trace["evaluation"]["performance"]["latency_ms"] == pytest.approx(run.summary.timings[0].median_us / 1000)


def test_a_wrong_solution_is_unsound(lab, tmp_path):
    assert run_on_cpu(lab, write_set(tmp_path, returning("x + k"))).summary.verdict == "unsound"


@pytest.mark.parametrize(("body", "said"), [("None", "must return y"), ("(x * k).half()", "defined as torch.float32")])
def test_a_solution_must_return_what_is_defined(lab, tmp_path, body, said):
    workload = build(lab, write_set(tmp_path, returning(body)))

    with pytest.raises(TypeError, match=said):
        workload.step(*workload.inputs)


def test_saved_inputs_are_loaded_and_varied_when_nothing_else_is(lab, tmp_path):
    import torch
    from safetensors.torch import save_file

    saved = torch.arange(12.0).reshape(3, 4)
    save_file({"first": saved}, tmp_path / "x.safetensors")
    inputs = WORKLOAD["inputs"] | {"x": {"type": "safetensors", "path": "x.safetensors", "tensor_key": "first"}}
    path = write_set(tmp_path, returning("{'y': x * k}"), workload=WORKLOAD | {"inputs": inputs})

    workload = build(lab, path)

    assert torch.equal(workload.step(*workload.inputs)["y"], saved * 2.5)
    assert not torch.equal(workload.sampler()[0], saved)
    with pytest.raises(BadInput, match=r"needs torch.float32 \[9, 4\]"):
        build(lab, path, n=9)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_people_save_them_read_alike(tmp_path, encoding):
    loose = changed({"language": "Python"}), DEFINITION, WORKLOAD | {"axes": {"n": "3"}}

    found, clean = read_solution(write_set(tmp_path / "a", *loose, encoding)), read_solution(write_set(tmp_path / "b"))

    assert (found.solution, found.definition, found.workloads) == (clean.solution, clean.definition, clean.workloads)


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"solution": changed(sources=[{"path": "../out.py", "content": "1"}])}, "does not stay inside"),
        ({"solution": changed(sources=[{"path": "/out.py", "content": "1"}])}, "does not stay inside"),
        ({"solution": changed({"language": "cdua"})}, "Did you mean 'cuda'"),
        ({"solution": changed({"language": "cuda"})}, r"one of its \.cu or \.cpp"),
        ({"solution": changed({"language": "cuda", "binding": "tvm_ffi"})}, "Did you mean 'tvm-ffi'"),
        ({"solution": changed({"entry_point": "pkg/mian.py::run"})}, "Did you mean 'pkg/main.py'"),
        ({"solution": changed({"destination_pasing_style": False})}, "Did you mean 'destination_passing_style'"),
        ({"solution": changed(definition="scald")}, "Did you mean 'scaled'"),
        ({"solution": {"traceEvents": []}}, "workbench import"),
        ({"definition": DEFINITION | {"axes": {"n": {"type": "const"}}}}, "axis n has no value"),
        ({"workload": WORKLOAD | {"axes": {"N": 3}}}, "workloads.jsonl:1: .* Did you mean 'n'"),
    ],
)
def test_a_bad_solution_gets_its_cause(lab, tmp_path, files, said):
    with pytest.raises(BadInput, match=said):
        lab.catalogue.resolve(write_set(tmp_path, **files))


@given(data=st.data())
def test_a_damaged_set_is_read_or_refused(tmp_path, data):
    path = write_set(tmp_path)
    victim = Path(data.draw(st.sampled_from(sorted(tmp_path.glob("*.json*")))))
    reshaped = mutated(json.loads(victim.read_text())).map(lambda document: json.dumps(document).encode())
    victim.write_bytes(data.draw(damaged(victim.read_bytes()) | reshaped))

    try:
        found = read_solution(path)
    except BadInput as error:
        assert str(tmp_path) in str(error)
    else:
        assert found.definition.name == found.solution.definition


def test_integer_inputs_take_the_chosen_precision_as_in_kernelbench(lab, write_experiment):
    path = write_experiment("problem", PROBLEM.replace("torch.randn(batch, *shape, width)", "torch.arange(width)"))

    dtypes = [str(build(lab, path, precision=each).inputs[0].dtype) for each in ("fp16", "as-written")]

    assert dtypes == ["torch.float16", "torch.int64"]


@pytest.mark.parametrize(
    ("op_type", "wrong_rows", "off_by", "matches"),
    [
        ("moe", 5, 9, True),
        ("moe", 6, 9, False),
        ("gemm", 1, 9, False),
        ("gemm", 100, 0.009, True),
        ("gemm", 1, 0.015, False),
    ],
)
def test_entries_match_by_flashinfer_benchs_rule(lab, tmp_path, op_type, wrong_rows, off_by, matches):
    import torch

    from workbench.graphs.state.compare import row_errors
    from workbench.probe.check.differences import tolerances

    workload = build(lab, write_set(tmp_path, definition=DEFINITION | {"op_type": op_type}))
    reference, output = torch.ones(1, 100), torch.ones(1, 100)
    output[0, :wrong_rows] += off_by

    assert (row_errors(reference, output, tolerances(workload, of_reference=True))[0] <= 1) == matches
    assert (row_errors(reference, output, tolerances(workload))[0] <= 1) == (off_by < 1)  # replay must match everywhere


def test_a_solution_with_no_workload_does_not_resolve(lab, tmp_path):
    path = write_set(tmp_path)
    (tmp_path / "workloads.jsonl").write_text("\n")
    with pytest.raises(BadInput, match="holds no workloads"):
        lab.catalogue.resolve(path)
    (tmp_path / "workloads.jsonl").unlink()
    with pytest.raises(BadInput, match="--set n=N"):
        lab.catalogue.resolve(path)
    assert lab.catalogue.resolve(path, sets=["n=2"]).params["n"] == 2
