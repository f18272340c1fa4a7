"""The step report, from the command that imports a profile to the timeline that its rows lead into."""

import csv
import io
import json

import pytest
from typer.testing import CliRunner

import workbench
from tests.analysis.loops import Loop, events_of, model
from tests.formats.programs import SAMPLES, Program
from workbench.analysis.timeline import Place, Timeline, jumps
from workbench.cli.main import app
from workbench.views.blocks import Fold, Table, walk
from workbench.views.steps import steps


@pytest.fixture
def ranks(tmp_path):
    (folder := tmp_path / "job").mkdir()
    for rank in (0, 1):
        program = Program()
        for _ in range(3):
            with program.inside("forward"):
                program.do("K")
            program.do("M K S")
        (folder / f"{rank}.json").write_text(json.dumps(program.document() | {"distributedInfo": {"rank": rank}}))
    return folder


def run_json(*arguments):
    return json.loads(CliRunner().invoke(app, [*map(str, arguments), "--json"]).stdout)


def test_files_or_their_folder_are_one_run_in_the_terminal_and_in_python(lab, ranks):
    run = run_json("show", run_json("import", *ranks.iterdir())["id"])

    assert ([each["rank"] for each in run["processes"]], run["steps"]["count"], run["steps"]["busy_us"]) == (
        [0, 1],
        3,
        3,
    )
    assert run["step_report"]["outside_graphs"]["kernel"][0] == {
        "name": "scale",
        "line": "",
        "per_step": 2,
        "time_us": 2,
    }
    assert {workbench.import_file(each).id for each in (ranks, list(ranks.iterdir()))} == {run["id"]}
    assert lab.runs.count() == 1


def test_a_range_can_be_named_afterwards_and_the_stored_run_stays(lab, ranks):
    run_id = workbench.import_file(ranks).id

    assert run_json("show", run_id, "--step", "forward")["steps"]["busy_us"] == 1
    assert workbench.show(run_id, step="forward").steps.busy_us.tolist() == [1] * 6
    assert run_json("show", run_id)["steps"]["busy_us"] == 3
    assert "There are forward" in run_json("show", run_id, "--step", "fwd")["error"]


def test_exports_keep_the_steps(lab, ranks):
    result = workbench.import_file(ranks)

    (again,) = lab.exchange.import_file(lab.exchange.export([result.id], "chrome"))
    rows = list(csv.DictReader(io.StringIO(lab.exchange.export([result.id], "csv").decode())))

    assert (again.summary.steps, again.summary.processes) == (result.run.summary.steps, result.run.summary.processes)
    assert [row["busy_us"] for row in rows if row["record"] == "steps"] == ["3.0"]
    assert {(row["process"], row["step"]) for row in rows[-18:]} == {(p, s) for p in "01" for s in "123"}


def piecewise(lab, make_run):
    loop = Loop()
    for _ in range(4):
        loop.upload()
        for _ in range(3):
            loop.replay(model(1)).kernels(["attend"], operator="aten::sdpa").item()
        loop.sleep(3000)
    return lab.runs.subject(lab.runs.add(make_run(kind="import"), events_of(loop)))


def test_each_row_leads_to_its_own_place_in_the_timeline(lab, make_run):
    subject = piecewise(lab, make_run)
    timeline, blocks = Timeline(subject.recording), list(walk(steps(subject).blocks))
    blocks += [inner for block in blocks if isinstance(block, Fold) for inner in block.blocks]
    rows = [row for block in blocks if isinstance(block, Table) and block.head[0] != "On the GPU" for row in block.rows]

    assert len(rows) > 20
    for cell in (row[0] for row in rows if not str(row[0]).endswith("others")):
        place = Place.parse(cell.query)
        assert jumps.checked(timeline, place) == place
        bar, origin_ns = timeline.bar(place.pick), timeline.view(place).panels[0].origin_ns
        assert place.window_us[0] < (bar["start_ns"] - origin_ns) / 1000 < place.window_us[1]


def test_the_timeline_shows_a_piecewise_step_whole(lab, make_run):
    first, *_ = Timeline(piecewise(lab, make_run).recording).opening().panels

    assert first.title == "Step 2 of 4" and "30 in the graph" in first.note


def test_a_profile_of_a_capture_alone_asks_for_the_replays_and_estimates_nothing(lab):
    shown = repr(workbench.import_file(SAMPLES / "split_capture.json.gz"))

    assert "Import it together with a profile of the replays" in shown and "estimate" not in shown
