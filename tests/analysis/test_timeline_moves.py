"""Selecting, searching, jumping and linking, on recordings from a real GPU."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.tiling import recaptured, tiled
from tests import recorded
from workbench.analysis.accounting import Role
from workbench.analysis.summary import analyse
from workbench.analysis.timeline import MAX_MARKS, Paint, Pick, Place, Timeline, jumps
from workbench.analysis.timeline.bars import Track
from workbench.analysis.timeline.facts import facts
from workbench.analysis.timeline.place import QUERY_KEYS
from workbench.records.recording import Recording

_BUNDLES = sorted(path.stem for folder in recorded.FOLDERS for path in folder.glob("*.wbz"))


def _run(name, verdict):
    return next(item for item in recorded.bundle(name) if analyse(Recording(item.events())).verdict == verdict)


@pytest.fixture(scope="module")
def dropped():
    return Timeline(Recording(_run("attention_decode", "unsound").events()))


def _seen(timeline, place):
    view = timeline.view(place)
    low_us, high_us = place.window_us or view.window_us
    marks = timeline.scene(view, place.window_us, timeline.focus(place.pick, place.find)).marks
    return marks[(marks["end_us"] >= low_us) & (marks["start_us"] <= high_us)]


def _first(timeline, role):
    return Pick("op", int(np.flatnonzero(timeline.accounting.op_role == role)[0]))


@pytest.mark.parametrize("name", _BUNDLES)
def test_each_finding_with_a_place_is_selected_in_sight_and_its_link_leads_back(name):
    for item in recorded.bundle(name)[:3]:
        timeline = Timeline(recording := Recording(item.events()))
        for finding in analyse(recording).findings:
            place = jumps.to_finding(timeline, Place(), finding)
            assert jumps.has_place(timeline, finding) == (place.pick is not None)
            if place.pick:
                linked = jumps.checked(timeline, Place.parse(place.query()))
                assert str(place.pick) in set(_seen(timeline, linked)["id"])
                assert "µs" in facts(timeline, place.pick).values["Duration"]


def test_a_selected_kernel_lights_its_launch_and_outlines_and_tells_all_about_itself(dropped):
    pick = _first(dropped, Role.DROPPED)
    marks = _seen(dropped, Place(pick=pick))
    assert sorted(marks["id"][marks["lit"]].str.split("-").str[0]) == ["call", "missing", "missing", "missing", "op"]
    known = facts(dropped, pick)
    assert known.paint == Paint.DROPPED
    assert {"Duration", "Stream", "Grid", "Block", "Launch"} < set(known.values)
    assert known.title in known.full_name != known.title
    assert known.line == analyse(dropped.recording).findings[0].line in dict(known.excerpt)


def test_a_recorded_launch_and_its_kernel_in_the_replays_light_each_other(dropped):
    call = int(np.flatnonzero(dropped.accounting.call_role == Role.CAPTURED)[0])
    assert dropped.focus(Pick("call", call)).ops.sum() == dropped.replays
    assert dropped.focus(_first(dropped, Role.IN_GRAPH)).calls[call]


def test_a_search_steps_through_every_match_and_comes_round(dropped):
    name = facts(dropped, _first(dropped, Role.IN_GRAPH)).title
    place, visited = jumps.to_match(dropped, Place(find=name.upper()), 0), []
    assert not place.whole
    _, rows = jumps.matches(dropped.focus(find=name))
    for _ in rows:
        place = jumps.to_match(dropped, place, 1)
        assert str(place.pick) in set(_seen(dropped, place)["id"])
        visited.append(place.pick.row)
    assert sorted(visited) == rows.tolist()
    assert len(rows) > dropped.replays
    assert jumps.to_match(dropped, Place(find="(no such [kernel"), 1).pick is None


def test_zooming_keeps_the_selection_in_sight_and_fitting_leaves_nothing_out(dropped):
    place = jumps.reveal(dropped, Place(), _first(dropped, Role.DROPPED))
    for _ in range(30):
        place = jumps.zoomed(dropped, place, 2.5)
    assert str(place.pick) in set(_seen(dropped, place)["id"])
    assert dropped.scene(dropped.opening(), dropped.extent(dropped.opening())).outside == 0


@pytest.mark.parametrize(
    "query",
    [
        {"view": "sideways", "find": "a"},
        {"replay": "0"},
        {"replay": "999999"},
        {"from": "1"},
        {"from": "nan", "to": "inf"},
        {"from": "9", "to": "1", "view": "whole"},
        {"from": "1e11", "to": "2e11"},
        {"pick": "op-9999999999"},
        {"pick": "op--1"},
    ],
)
def test_a_damaged_link_gives_the_opening_view(dropped, query):
    assert jumps.checked(dropped, Place.parse(query)) == Place()


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.dictionaries(st.sampled_from(QUERY_KEYS), st.text(max_size=4) | st.sampled_from(["2", "-1e9", "missing-0"])))
def test_any_link_can_be_drawn(dropped, query):
    place = jumps.checked(dropped, Place.parse(query))
    assert len(dropped.scene(dropped.view(place), place.window_us, dropped.focus(place.pick, place.find)).marks)


def test_in_a_long_recording_everything_is_counted_and_a_selection_is_never_merged_away():
    timeline = Timeline(recording := Recording(tiled(recorded.events("tiny_dropout"), 30_000)))
    assert len(recording.ops) >= 30_000
    assert len(timeline.accounting.captures) == 1
    scene = timeline.scene(timeline.whole(), focus=timeline.focus(Pick("op", 20_000)))
    assert len(scene.marks) <= MAX_MARKS
    assert scene.marks["count"][~scene.marks["on_host"]].sum() == scene.totals["count"].sum() == len(recording.ops)
    assert "op-20000" in set(scene.marks["id"][scene.marks["lit"]])


def test_zooming_in_on_a_real_model_keeps_its_replays_in_sight():
    timeline, place = Timeline(Recording(recorded.events("regions_gpt2"))), Place()
    for _ in range(6):
        place = jumps.zoomed(timeline, place, 2.5)
        assert Paint.IN_GRAPH in set(timeline.scene(timeline.view(place), place.window_us).totals["paint"])


@pytest.mark.parametrize(("name", "package"), [("regions_resnet50", "torchvision/models/"), ("linear", "torch/nn/")])
@pytest.mark.parametrize("role", [Role.EAGER, Role.IN_GRAPH])
def test_a_stock_models_kernel_has_a_line_of_its_package(name, package, role):
    timeline = Timeline(Recording(recorded.events(name)))
    assert facts(timeline, _first(timeline, role)).values["Source"].startswith(package)


def test_the_way_to_a_prologue_shows_the_graph_that_it_delays():
    timeline = Timeline(recording := Recording(recorded.events("tiny_dropout")))
    finding = next(each for each in analyse(recording).findings if each.code == "replay-prologue")
    place = jumps.to_finding(timeline, Place(), finding)
    seen = _seen(timeline, place).query("not on_host")
    panel = seen["panel"][seen["id"] == str(place.pick)].item()
    assert list(seen["paint"][seen["panel"] == panel]) == [Paint.PROLOGUE, Paint.PROLOGUE, Paint.IN_GRAPH]


@pytest.mark.parametrize("name", ["attention_decode", "tiny_dropout", "cute_reduce"])
def test_a_search_finds_every_mark_by_its_label_and_by_its_tooltip(name):
    timeline = Timeline(Recording(recorded.events(name)))
    marks = timeline.scene(timeline.whole()).marks.drop_duplicates(["label", "name"])
    for mark in marks.itertuples():
        pick = Pick.parse(mark.id)
        for shown in (mark.label, mark.name):
            assert timeline.focus(find=shown).of(pick.kind)[pick.row], shown
    assert timeline.focus(find="CuTe").ops.any() == (name != "tiny_dropout")


def test_each_of_many_graphs_has_its_own_dropped_launch_outlined_in_its_own_replays():
    one, many = (Timeline(Recording(recaptured(recorded.events("cute_reduce"), graphs))) for graphs in (1, 40))
    alone, outlines = (each.bars[each.bars["track"] == Track.MISSING] for each in (one, many))
    assert outlines.groupby("row").size().tolist() == [len(alone)] * 40 and len(alone) == one.replays
    assert (outlines["start_ns"] - outlines["at_ns"]).tolist() == (alone["start_ns"] - alone["at_ns"]).tolist() * 40
