"""Steps in watched programs, and what Inductor says of its graphs."""

import pytest

from tests.gpu.running import command, lines_of, marked

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("store_path")]
SCRIPT = "tests/gpu/scripts/skipped_graphs.py"


def test_a_compiled_function_that_got_no_graph_has_inductors_reason_at_its_line():
    code, run, _ = command("watch", SCRIPT)
    (found,) = run["findings"]
    assert (code, found["severity"], "mutated inputs" in found["message"]) == (0, "warning", True)
    assert lines_of(run, "graphs-skipped") == marked(SCRIPT)
    assert run["steps"]["count"] >= 7 and run["steps"]["outside_graphs_us"] == run["steps"]["busy_us"]


def test_an_operator_that_inductor_left_outside_is_a_note_at_its_line(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))  # a cached function is not cut again
    _, run, _ = command("watch", SCRIPT, "partly")
    assert {finding["severity"] for finding in run["findings"]} == {"note"}
    assert lines_of(run, "graphs-skipped") == marked(SCRIPT, "partly")
    assert 0 < run["steps"]["outside_graphs_us"] < run["steps"]["busy_us"]
