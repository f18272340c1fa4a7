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


def test_the_workbench_catches_every_fault_and_the_gates_miss_a_frozen_value(lab):
    gallery = lab.runs.gallery()
    assert {twins.alarms[OURS] for twins in gallery.values()} == {(True, False)}
    assert [name for name, (alarm, _) in gallery["decaying_rate"].alarms.items() if alarm] == [OURS]
    assert gallery["cute_reduce"].alarms["Zero-output gate"] == (True, False)


def test_a_twin_opens_by_its_link_and_is_not_among_the_demos(lab):
    broken = lab.runs.gallery()["late_branch"].broken
    assert broken.summary.headline in text(open_page(links.RESULT, run=broken.id))
    assert broken.id not in {run.id for run in lab.runs.recorded()}
