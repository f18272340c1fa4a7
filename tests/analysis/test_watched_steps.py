"""Steps and Inductor's reasons, in real watched runs."""

import pytest

from tests import recorded


@pytest.mark.parametrize(
    ("index", "severity", "said", "mark", "graphed"),
    [
        (0, "warning", "without CUDA graphs: mutated inputs", "# fault", False),
        (1, "note", "outside its CUDA graphs", "# partly", True),
    ],
)
def test_inductors_reason_comes_with_its_line_and_the_steps(index, severity, said, mark, graphed):
    summary = recorded.summary("skipped_graphs", index)

    found = [finding for finding in summary.findings if finding.code == "graphs-skipped"]
    assert found and all(each.severity == severity and said in each.message for each in found)
    assert all(dict(each.excerpt)[each.line].endswith(mark) for each in found)
    assert summary.steps.count >= 5 and (summary.steps.outside_graphs_us < summary.steps.busy_us) == graphed
