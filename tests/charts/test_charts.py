"""Timelines and time charts of runs recorded on a real GPU."""

import json

import pytest

from tests.ui import demos
from workbench.analysis.timeline import Paint, Timeline
from workbench.charts.timeline import timeline_chart
from workbench.charts.timings import timings_chart
from workbench.records.recording import Recording


def _opening(lab, run):
    timeline = Timeline(lab.runs.recording(run.id))
    view = timeline.opening()
    marks = timeline.scene(view).marks
    return view, marks[~marks["on_host"]]


def test_a_dropped_launch_is_where_it_ran_and_outlined_in_each_replay(lab):
    run = demos.dropped(lab)
    view, ops = _opening(lab, run)
    (ran,) = ops[ops["paint"] == Paint.DROPPED].itertuples()
    outlines = ops[ops["paint"] == Paint.MISSING]
    assert [panel.title.split()[0].strip(",") for panel in view.panels] == ["Eager", "Capture", *["Replay"] * 3]
    assert (ran.panel, outlines["panel"].tolist()) == (1, [2, 3, 4])
    assert ran.source == f"attention_decode.py:{run.summary.findings[0].line}"
    assert set(outlines["label"]) == {ran.label}
    assert (outlines["end_us"] - outlines["start_us"]).tolist() == pytest.approx([ran.end_us - ran.start_us] * 3)
    shown = ops[ops["paint"].isin([Paint.DROPPED, Paint.IN_GRAPH, Paint.MISSING]) & (ops["panel"] <= 2)]
    assert view.window_us[0] <= shown["start_us"].min() < shown["end_us"].max() <= view.window_us[1]


def test_a_whole_graph_has_no_fault_drawn(lab):
    assert set(_opening(lab, demos.whole(lab))[1]["paint"]) == {Paint.EAGER, Paint.IN_GRAPH}


def test_the_prologue_runs_before_the_graph_in_each_replay_from_the_second(lab):
    view, ops = _opening(lab, demos.with_prologue(lab))
    prologue, body = (ops[ops["paint"] == paint].groupby("panel") for paint in (Paint.PROLOGUE, Paint.IN_GRAPH))
    assert view.panels[2].title.startswith("Replay 2 of")
    assert prologue.size().tolist() == [2, 2, 2]
    assert (prologue["start_us"].max() < body["start_us"].min()).all()
    assert not ops["name"].str.startswith("_Z").any()


def test_a_timeline_can_be_drawn_at_each_point_of_a_growing_recording(lab):
    recording, drawn = Recording(), []
    for event in demos.bundled(lab, demos.dropped(lab)).events():
        recording.extend([event])
        timeline = Timeline(recording)
        drawn.append(timeline.scene(timeline.opening()).marks.shape[0])
    assert drawn[0] == 0
    assert len(set(drawn)) > 2


def test_a_recording_becomes_a_valid_chart_that_holds_its_data(lab):
    spec = json.loads(timeline_chart(lab.runs.recording(demos.dropped(lab).id)).to_json())
    assert Paint.MISSING in {mark["paint"] for mark in spec["datasets"]["marks"]}
    assert "(µs)" in json.dumps(spec["layer"], ensure_ascii=False)


def test_the_time_chart_says_which_times_are_untrusted(lab):
    runs = {"A": demos.whole(lab), "B": demos.dropped(lab)}
    (rows,) = timings_chart({name: run.summary.timings for name, run in runs.items()}).to_dict()["datasets"].values()
    assert {(row["series"][0], "untrusted" in row["text"]) for row in rows} == {("A", False), ("B", True)}
