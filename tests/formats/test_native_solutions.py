"""flashinfer-bench solutions in C++, built by both bindings and run on the CPU. tests/gpu has those in CUDA."""

import json
import sys

import pytest
import torch

from tests.formats.test_problems import build, changed, run_on_cpu, write_set
from workbench.probe.problems.native import diagnostics
from workbench.records.errors import BadInput, WorkbenchError

# The C interfaces of both bindings: their C++ headers take ten times as long to compile.
FFI = """
#include <tvm/ffi/c_api.h>
#include "ops/scale.h"

extern "C" int __tvm_ffi_run(void*, const TVMFFIAny* args, int, TVMFFIAny*) {
  auto tensor = [&](int at) { return (DLTensor*)((char*)args[at].v_obj + sizeof(TVMFFIObject)); };
  scale((float*)tensor(0)->data, args[1].v_float64, (float*)tensor(2)->data, tensor(0)->shape[0] * 4);
  return 0;
}
"""
HEADER = "void scale(const float* x, float k, float* y, long count);\n"
SCALE = "void scale(const float* x, float k, float* y, long count) {\n  while (count--) y[count] = k * x[count];\n}\n"
EXTENSION = """
#include <Python.h>
#define JOIN(a, b) a##b
#define INIT(name) JOIN(PyInit_, name)

static PyObject* run(PyObject*, PyObject* args) {
  PyObject *x, *k;
  return PyArg_ParseTuple(args, "OO", &x, &k) ? PyNumber_Multiply(x, k) : nullptr;
}
static PyMethodDef methods[] = {{"run", run, METH_VARARGS}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "solution", nullptr, 0, methods};
PyMODINIT_FUNC INIT(TORCH_EXTENSION_NAME)() { return PyModule_Create(&module); }
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("sys.path", list(sys.path))
    return tmp_path / "cache"


def in_cpp(folder, files, **spec):
    sources = [{"path": path, "content": text} for path, text in files.items()]
    return write_set(folder, changed({"language": "cpp", "entry_point": "main.cpp::run"} | spec, sources=sources))


def by_ffi(folder, scale=SCALE, **spec):
    return in_cpp(folder, {"main.cpp": FFI, "ops/scale.h": HEADER, "ops/scale.cc": scale}, **spec)


def computes(workload):
    return torch.equal(workload.step(*workload.inputs)["y"], workload.inputs[0] * 2.5)


def test_tvm_ffi_is_the_default_and_builds_once(lab, tmp_path, cache):
    path = by_ffi(tmp_path / "set")

    assert computes(build(lab, path))
    (binary,) = cache.rglob("*.so")
    built = binary.stat().st_mtime_ns
    assert computes(build(lab, path))
    assert binary.stat().st_mtime_ns == built


def test_a_torch_extension_is_built_after_a_cancelled_build_and_may_return_its_output(lab, tmp_path, cache):
    path = in_cpp(tmp_path / "set", {"main.cpp": EXTENSION}, binding="Torch")
    assert computes(build(lab, path))

    (binary,) = cache.rglob("*.so")
    binary.with_name("lock").touch()
    assert computes(build(lab, path))


def test_a_compiler_error_is_shown_as_the_compiler_gave_it(lab, tmp_path):
    run = run_on_cpu(lab, by_ffi(tmp_path / "set", SCALE.replace("k * x", "kk * x")))

    assert (run.status, run.exit_code) == ("failed", 2)
    assert "\nops/scale.cc:2:30: error: " in run.error
    assert "y[count] = kk * x[count];" in run.error
    assert "-fPIC" not in run.error
    assert "-fPIC" in lab.runs.log(run.id)
    assert json.loads(lab.exchange.export([run.id], "flashinfer"))["evaluation"]["status"] == "COMPILE_ERROR"


def test_a_function_that_is_missing_is_named(lab, tmp_path):
    with pytest.raises(BadInput, match=r"undefined symbol: \w*scale"):
        build(lab, by_ffi(tmp_path / "a", "// nothing"))
    with pytest.raises(BadInput, match="has no function named walk"):
        build(lab, by_ffi(tmp_path / "b", entry_point="main.cpp::walk"))


def test_a_missing_tool_is_named(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(WorkbenchError, match="needs the CUDA toolkit's nvcc"):
        build(lab, by_ffi(tmp_path / "set", language="cuda"))


def test_a_long_output_is_cut_round_its_first_error(tmp_path):
    output = "\n".join([*["a.cu(1): warning: unused"] * 99, f"{tmp_path}/a.cu(7): error: no", *["note"] * 99])

    assert diagnostics(output, tmp_path).splitlines()[3] == "a.cu(7): error: no"


@pytest.mark.parametrize(
    "source",
    [
        "def run(x, k):\n    return x * k",
        "def run(*args):\n    return args[0] * args[1]",
        "def run(*args):\n    assert len(args) == 2\n    return args[0] * args[1]",
        "def run(x, k, y):\n    y.copy_(x * k)\n    return x",
    ],
)
def test_with_no_stated_style_the_entry_point_shows_its_own(lab, tmp_path, source):
    solution = changed({"entry_point": "main.py::run"}, sources=[{"path": "main.py", "content": source}])
    workload = build(lab, write_set(tmp_path / "set", solution))

    assert computes(workload)
    assert computes(workload)


@pytest.mark.parametrize("parameters", ["x, k", "x, k, y"])
def test_with_no_stated_style_an_error_is_the_solutions_own(lab, tmp_path, parameters):
    source = {"path": "main.py", "content": f"def run({parameters}):\n    raise KeyError('its own')"}
    workload = build(lab, write_set(tmp_path / "set", changed({"entry_point": "main.py::run"}, sources=[source])))

    with pytest.raises(KeyError, match="its own"):
        workload.step(*workload.inputs)
