import pytest
import torch

from tests.recorded import FOLDERS
from tests.ui.driving import open_page, rerun, text
from workbench.analysis.gallery import OURS
from workbench.ui.shell import links


def test_each_fault_shows_its_twins_and_only_the_lines_that_differ(lab):
    app, gallery = open_page(links.FAULTS, fault="moving_average"), lab.runs.gallery()
    assert set(gallery) == {path.stem for path in FOLDERS[1].glob("*.wbz")}
    assert "rebound-state" in text(app)
    assert [
        [line.strip()[:22] for _, line, differs in side if differs] for side in gallery["moving_average"].steps
    ] == [
        ['state["average"] = tor'],
        ['state["average"].copy_'],
    ]
    for name, twins in gallery.items():
        app.selectbox[0].select(name)
        assert " ".join(twins.broken.summary.findings[0].message.split()) in text(rerun(app))
        assert any(differs for side in twins.steps for _, _, differs in side)


@pytest.mark.parametrize("name", ["decaying_rate", "late_branch", "moving_average"])
def test_a_repair_that_is_copied_from_the_page_runs_as_the_recorded_one_did(lab, name):
    def outputs(source, **params):
        exec(source.replace('"cuda"', '"cpu"'), scope := {})
        torch.manual_seed(0)
        step, inputs = scope["build"](**params)
        return [step(*inputs).clone() for _ in range(3)]

    twins = lab.runs.gallery()[name]
    copied = "\n".join(line for _, line, _ in twins.steps[1])
    assert "fixed" not in copied and "broken" not in copied
    assert all(map(torch.equal, outputs(copied), outputs(twins.source, fixed=True)))


def test_an_unknown_fault_is_said_to_be_so():
    page = text(open_page(links.FAULTS, fault="late-brunch"))
    assert "There is no fault 'late-brunch'. Did you mean 'late_branch'?" in page and "Repaired" not in page


def test_the_workbench_catches_every_fault_and_the_gates_miss_a_frozen_value(lab):
    gallery = lab.runs.gallery()
    assert {twins.alarms[OURS] for twins in gallery.values()} == {(True, False)}
    assert [name for name, (alarm, _) in gallery["decaying_rate"].alarms.items() if alarm] == [OURS]
    assert gallery["cute_reduce"].alarms["Zero-output gate"] == (True, False)


def test_a_twin_opens_by_its_link_and_is_not_among_the_demos(lab):
    broken = lab.runs.gallery()["late_branch"].broken
    assert broken.summary.headline in text(open_page(links.RESULT, run=broken.id))
    assert broken.id not in {run.id for run in lab.runs.recorded()}
