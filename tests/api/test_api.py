"""The Python face, as far as it works with no GPU."""

import dataclasses
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

import workbench
from tests.recorded import ROOT, bundle, events
from workbench.jobs.gpu import gpu_problem
from workbench.records.events import Source

CPU_STEP = """
    import torch

    def build(size: int = 8):
        return torch.sin, (torch.randn(size),)
"""


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, workbench; workbench.Workload; print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "set()"


def test_a_sweep_is_run_listed_and_compared(store_path, write_experiment):
    write_experiment("sine", CPU_STEP)
    small, large = workbench.run("sine", graph="off", methods=["wall"], budget_s=0.01, sweep={"size": [8, 16]})
    assert (small.status, small.verdict, list(small.timings.method)) == ("done", None, ["wall"])
    assert list(workbench.runs().id) == [large.id, small.id]
    compared = workbench.compare(small, large.id)
    assert compared.settings.loc["size"].tolist() == [8, 16]
    assert compared.timings.ratio[1] == pytest.approx(large.timings.median_us[0] / small.timings.median_us[0])
    with pytest.raises(workbench.BadInput, match="size"):
        workbench.run("sine", {"size": "many"})


def test_a_result_draws_itself_and_keeps_source_as_text(lab):
    tag = "</script><b>"
    marked = [
        Source(e.path, e.text.replace("# fault", tag)) if isinstance(e, Source) else e for e in events("cute_reduce")
    ]
    lab.runs.add(dataclasses.replace(bundle("cute_reduce")[0].run, id="tagged"), marked)
    result = workbench.show("tagg")
    html = result._repr_html_()
    assert "vegaEmbed" in html
    assert "Do not trust this graph" in html
    assert tag not in html
    assert tag in repr(result)
    assert result.operations.query("role == 'dropped'").line.tolist() == [result.findings[0].line]


@pytest.mark.skipif(not gpu_problem(), reason="This machine has a GPU.")
def test_with_no_gpu_the_gate_fails_with_the_reason():
    with pytest.raises(workbench.NoGpu, match="sees no GPU"):
        workbench.testing.assert_graph_sound(lambda: None)
    with pytest.raises(workbench.NoGpu), workbench.watch():
        pass


def test_the_example_notebook_runs(store_path):
    notebook = nbformat.read(ROOT / "docs/tour.ipynb", as_version=4)
    NotebookClient(notebook, timeout=200).execute()
    shown = [
        output["data"].get("text/html", "")
        for cell in notebook.cells
        for output in cell.get("outputs", [])
        if "data" in output
    ]
    assert any("Do not trust this graph" in html and "vegaEmbed" in html for html in shown)


def test_recorded_runs_take_the_filters_of_stored_ones(store_path):
    found = workbench.runs(recorded=True, verdict="unsound", text="ATTENTION no-stream")
    assert found["name"].tolist() == ["kernels/attention_decode"]
    assert len(workbench.runs(recorded=True, limit=2)) == 2


def test_a_trace_is_imported_exported_and_taken_to_another_store(store_path, tmp_path, capsys):
    result = workbench.import_file(ROOT / "tests/formats/samples/cute_dropped.json.gz")
    assert workbench.export(result, tmp_path / "a.wbz") == (tmp_path / "a.wbz").read_bytes()
    assert b"dropped-launch" in workbench.export(workbench.runs().id, format="csv")
    for _ in range(2):
        there = workbench.import_file(tmp_path / "a.wbz", store=tmp_path / "other.db")
    assert (there.id, there.verdict, len(there.operations)) == (result.id, "unsound", len(result.operations))
    assert capsys.readouterr().err.count("already here") == 1
    with pytest.raises(workbench.BadInput, match="format="):
        workbench.export(result, tmp_path / "a.txt")
