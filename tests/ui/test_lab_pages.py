"""Clocks, a sweep, Regions and the graph modes side by side, on runs recorded on a real GPU."""

import json

from tests.recorded import bundle
from tests.ui import demos
from tests.ui.driving import open_page, press, rerun, text
from workbench.analysis import sweeps
from workbench.analysis.calibration import calibration
from workbench.analysis.words import microseconds
from workbench.records.config import METHODS
from workbench.ui.shell import links


def _ids(name):
    return [item.run.id for item in bundle(name)]


def _specs(app):
    return [json.loads(chart.proto.spec) for chart in app.get("vega_lite_chart")]


def test_the_recorded_calibration_has_every_method_and_cupti_follows_the_spin(lab):
    rows = {
        row.method: row for row in calibration(lab.runs.recording(lab.runs.calibration().id)) if row.mode == "eager"
    }
    assert set(rows) == set(METHODS)
    assert all([point.spin_us for point in row.points][::7] == [0, 100] for row in rows.values())
    assert all(abs(point.error_us - rows["cupti"].floor_us) < 0.2 for point in rows["cupti"].points)
    assert rows["cupti"].floor_us < rows["event-gated"].floor_us < rows["event"].floor_us


def test_clocks_shows_each_floor_and_two_charts_on_one_scale(lab):
    app = open_page(links.CLOCKS)
    assert all(
        microseconds(row.floor_us) in text(app) for row in calibration(lab.runs.recording(lab.runs.calibration().id))
    )
    direct, replayed = (spec["encoding"]["y"]["scale"]["domain"] for spec in _specs(app))
    assert direct == replayed


def test_a_sweep_marks_where_the_graph_overtakes_eager(lab):
    runs = list(map(lab.runs.get, _ids("crossover")))
    (curve,) = sweeps.curves(runs, [lab.runs.recording(run.id) for run in runs], "links", "wall")
    (crossing,) = curve.crossovers
    assert crossing.graph_wins_above
    assert sweeps.describe(crossing, "links") in text(open_page(links.RESULT, run=runs[0].id))


def test_regions_gives_each_break_its_line_and_reason():
    page = text(open_page(links.REGIONS, run=_ids("regions_blocks")[1]))
    assert "144 operators in 7 regions and 12 eager steps, with 3 graphs" in page
    assert "model.0, trimmed_blocks.py:22 Eager: it indexes by a mask" in page
    assert page.count("Runs the graph of Region 2") == 4


def test_compare_sets_five_modes_side_by_side_and_marks_what_is_mostly_floor(lab):
    app = open_page(links.COMPARE, run=[demos.with_prologue(lab).id, *_ids("graph_modes")])
    page = text(app)
    assert all(row in page for row in ("A eager", "A graph", "B folded", "C regions", "D reduce-overhead"))
    assert ") faster" in page.partition("wall B folded")[2].partition("C eager")[0]
    assert "mostly floor" in page
    assert "timed as the replay alone" in page


def test_regions_asks_before_it_replaces_a_config(lab):
    lab.catalogue.save_config("trimmed_blocks-regions", lab.catalogue.resolve("models/trimmed_blocks", seed=7))
    app = press(open_page(links.REGIONS, run=_ids("regions_blocks")[1]), "config-save")
    assert "already a config" in text(app) and lab.catalogue.load_config("trimmed_blocks-regions").seed == 7
    app.checkbox[0].check()
    press(app, "config-save")
    assert lab.catalogue.load_config("trimmed_blocks-regions").graph == "regions"


def test_clocks_says_which_method_to_believe_for_a_length_and_takes_only_a_calibration(lab):
    app = open_page(links.CLOCKS)
    for length_us, believed in ((2.0, False), (500.0, True)):
        app.number_input(key="kernel-us").set_value(length_us)
        sentence = text(rerun(app)).partition(f"For a kernel of {length_us:g} µs, believe ")[2].split(".")[0]
        good = sentence.partition(";")[0].split()
        assert ("cupti" in good, "wall" in good) == (True, believed)
    page = text(open_page(links.CLOCKS, run=demos.whole(lab).id))
    assert "is not a calibration" in page and "Launch accounting" not in page


def test_a_long_table_opens_whole_and_is_sorted_by_its_numbers():
    run_id = _ids("regions_blocks")[1]
    app = open_page(links.REGIONS, run=run_id)
    assert not app.dataframe
    app.session_state[next(each.key for each in app.expander if each.label == "Each operator")] = True
    (operators,) = rerun(app).dataframe
    assert (len(operators.value), operators.value["Live"].dtype.kind) == (144, "i")
