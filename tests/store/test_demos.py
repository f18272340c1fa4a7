"""Making, keeping, exporting and importing demos, on both databases."""

import io
import zipfile

import pytest

from workbench.formats.demo import with_demo
from workbench.lab import Lab
from workbench.records.config import Config
from workbench.records.demo import Demo, Match, Step
from workbench.records.errors import BadInput, ReadOnly
from workbench.records.events import Intent

EVENTS = [Intent("watch")]


@pytest.fixture
def demo(lab, make_run):
    first, second = (lab.runs.add(make_run(), EVENTS, "log").id for _ in range(2))
    steps = [
        Step(title="One", view="timeline", run=first, text='Two lines,\n\n"""quoted""" \\ é\0'),
        Step(view="compare", run=second, baseline=first),
    ]
    return Demo(title="Café: <b>why</b>?", steps=steps)


def test_a_demo_travels_as_one_file_and_keeps_its_link(lab, demo, tmp_path):
    demo_id = lab.demos.save(demo)
    assert demo_id.startswith("cafe-b-why-b-") and lab.demos.save(demo) == demo_id
    (tmp_path / "demo.wbz").write_bytes(lab.exchange.export_demo(demo_id))
    with Lab(tmp_path / "colleague.db") as colleague:
        for _ in range(2):
            runs = colleague.exchange.import_file(tmp_path / "demo.wbz")
        assert [runs.demo_id] == [demo_id] == list(colleague.store.demos.all())
        assert colleague.demos.get(demo_id) == demo
        assert [colleague.runs.log(run_id) for run_id in demo.run_ids] == ["log", "log"]


def test_a_demos_runs_cannot_be_deleted_from_under_it(lab, demo):
    demo_id = lab.demos.save(demo)
    with pytest.raises(BadInput, match=f"part of the demo {demo_id}"):
        lab.runs.delete(demo.run_ids[0])
    lab.demos.delete(demo_id)
    assert (lab.store.demos.all(), lab.runs.count()) == ({}, 2)
    lab.runs.delete(demo.run_ids[0])
    with pytest.raises(BadInput, match="no demo"):
        lab.demos.get(demo_id)


def test_a_step_names_a_finished_run_by_the_start_of_its_id_or_by_what_was_run(lab, make_run):
    for rows in (1, 2):
        lab.runs.add(make_run(id=f"r{rows}x", name="a", config=Config(experiment="a", params={"rows": rows})), EVENTS)
    step = Step(view="compare", run="r2", baseline=Match("a", "capture", {"rows": 1}))
    assert lab.demos.get(lab.demos.save(Demo(title="t", steps=[step]))).run_ids == ["r1x", "r2x"]
    lab.store.create(make_run(id="live", status="running"))
    for run, cause in (("live", "still running"), ("absent", "no run"), (Match("a", "off"), "not here")):
        with pytest.raises(BadInput, match=cause):
            lab.demos.save(Demo(title="t", steps=[Step(view="times", run=run)]))


def test_a_file_with_a_bad_demo_stores_nothing(lab, demo, tmp_path):
    short = with_demo(lab.exchange.export(demo.run_ids[:1], "bundle"), demo)
    garbled = io.BytesIO(lab.exchange.export(demo.run_ids, "bundle"))
    with zipfile.ZipFile(garbled, "a") as archive:
        archive.writestr("demo.toml", b"\xff title")
    with Lab(tmp_path / "colleague.db") as colleague:
        for data, cause in ((short, "not here"), (garbled.getvalue(), "damaged")):
            with pytest.raises(BadInput, match=cause):
                colleague.exchange.import_file(data)
        assert colleague.runs.count() == 0


def test_read_only_plays_and_exports_but_makes_and_deletes_none(lab, demo):
    demo_id = lab.demos.save(demo)
    with Lab(read_only=True) as reader:
        data = reader.exchange.export_demo(demo_id)
        for change, argument in (
            (reader.demos.save, demo),
            (reader.demos.delete, demo_id),
            (reader.exchange.import_file, data),
        ):
            with pytest.raises(ReadOnly):
                change(argument)
        assert reader.demos.get(demo_id) == demo


def test_a_shipped_demo_that_is_exported_and_imported_is_not_stored_again(lab):
    imported = lab.exchange.import_file(lab.exchange.export_demo("dropped-launch"))
    assert (imported.demo_id, lab.store.demos.all(), lab.runs.count()) == ("dropped-launch", {}, 0)
    assert all("ship with the workbench" in imported.remarks[run.id] for run in imported)
