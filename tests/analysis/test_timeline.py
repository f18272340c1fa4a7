"""Properties of the timeline's layout, on rows made for the purpose."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.analysis.timeline import MAX_MARKS, Paint, Place, Timeline, jumps
from workbench.analysis.timeline.detail import thin
from workbench.records.recording import Recording, row_events
from workbench.records.tables import CALLS, OPS, RANGES, CallKind, Table


def _ops(start_ns: object, length_ns: object, **columns: object) -> Table:
    ops = np.zeros(np.size(start_ns), OPS)
    for name, values in {"start_ns": start_ns, "end_ns": np.add(start_ns, length_ns), "name": 1, **columns}.items():
        ops[name] = values
    return ops


def _calls(*rows: tuple[CallKind, int, int]) -> Table:
    """From (kind, start, graph). Correlation ids count from 1."""
    calls = np.zeros(len(rows), CALLS)
    calls["kind"], calls["start_ns"], calls["graph"] = zip(*rows, strict=True)
    calls["end_ns"] = calls["start_ns"] + 500
    calls["correlation"] = np.arange(len(rows)) + 1
    return calls


def _timeline(**tables: Table) -> Timeline:
    return Timeline(Recording(row_events(["", "kernel"], **tables)))


def _two_graphs(numbered: bool) -> Timeline:
    """The second capture drops a launch. Then the graphs are replayed in turn, twice."""
    first, second = (1, 2) if numbered else (0, 0)
    calls = _calls(
        (CallKind.BEGIN_CAPTURE, 1_000, first),
        (CallKind.LAUNCH, 2_000, 0),
        (CallKind.END_CAPTURE, 3_000, first),
        (CallKind.BEGIN_CAPTURE, 4_000, second),
        (CallKind.LAUNCH, 5_000, 0),
        (CallKind.LAUNCH, 900_000, 0),
        (CallKind.END_CAPTURE, 910_000, second),
        *((CallKind.GRAPH_LAUNCH, 1_000_000 + 10_000 * n, graph) for n, graph in enumerate((first, second) * 2)),
    )
    ran = calls[[5, 7, 8, 9, 10]]
    return _timeline(calls=calls, ops=_ops(ran["start_ns"] + 1_000, 2_000, correlation=ran["correlation"]))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 10**5), st.integers(0, 1), st.integers(0, 1)), min_size=1),
    st.integers(8, 30),
)
def test_thinning_bounds_the_bars_and_keeps_each_paints_count_and_extent(rows, most):
    bars = pd.DataFrame(rows * 3, columns=["start_ns", "end_ns", "lane", "paint"]).assign(count=1, lit=True)
    bars["end_ns"] += bars["start_ns"]
    thinned = thin(bars, 0, 10**6, most)
    totals = {"count": "sum", "start_ns": "min", "end_ns": "max"}
    assert len(thinned) <= most
    assert thinned.groupby(["lane", "paint"]).agg(totals).equals(bars.groupby(["lane", "paint"]).agg(totals))


def test_a_large_recording_is_counted_whole_and_resolved_by_zooming():
    timeline = _timeline(ops=_ops(np.arange(200_000) * 2_000, 1_500, stream=np.arange(200_000) % 50))
    view = timeline.whole()
    everything, close = timeline.scene(view, (0, 400_000)), timeline.scene(view, (1_000, 1_199))
    assert len(everything.marks) <= MAX_MARKS
    assert everything.marks["count"].sum() == everything.totals["count"].sum() == 200_000
    assert everything.lanes["name"].iloc[-1] == "43 more streams"
    assert close.marks["label"].tolist() == ["kernel"] * 100
    assert (close.visible, close.outside) == (100, 199_900)


def test_with_no_calls_to_align_it_opens_on_the_busiest_stretch():
    timeline = _timeline(ops=_ops([0, *(5 * 10**9 + np.arange(100) * 2_000)], 1_000))
    low_us, high_us = timeline.opening().window_us
    assert high_us - low_us < 200
    assert timeline.scene(timeline.opening()).visible >= 40


def test_overlapping_kernels_stack():
    timeline = _timeline(ops=_ops([0, 500, 1_000, 3_000], 1_000))
    scene = timeline.scene(timeline.whole())
    assert scene.marks["depth"].tolist() == [0, 1, 0, 0]
    assert scene.lanes["depth"].tolist() == [2]


def test_what_is_too_deep_to_stack_is_counted():
    timeline = _timeline(ops=_ops(np.arange(11), 1_000))
    scene = timeline.scene(timeline.whole())
    assert (scene.lanes["depth"].tolist(), scene.overlaid) == ([8], 3)


def test_a_range_round_a_replay_shows_in_its_panel_and_a_lane_out_of_view_says_so():
    ranges = np.array([(0, 1, 0, 50_000, 0, 0), (0, 1, 100, 200, 0, 0)], RANGES)
    calls = _calls((CallKind.GRAPH_LAUNCH, 10_000, 1))
    timeline = _timeline(ranges=ranges, calls=calls, ops=_ops([12_000], 1_000, correlation=1))
    scene = timeline.scene(timeline.opening(), (1, 4))
    assert scene.marks["id"].tolist() == ["range-0", "call-0", "op-0"]
    assert scene.lanes["note"].tolist() == ["", "1 earlier", ""]


def test_one_slow_replay_does_not_shrink_the_others_to_specks():
    calls = _calls(*((CallKind.GRAPH_LAUNCH, 10**6 * n, 1) for n in range(4)))
    ops = _ops(calls["start_ns"] + 1_000, [4_000, 4_000, 900_000, 4_000], correlation=calls["correlation"])
    assert _timeline(calls=calls, ops=ops).opening().window_us[1] < 10


def test_only_replays_of_the_faulty_graph_get_an_outline_and_the_view_opens_on_its_second():
    timeline = _two_graphs(numbered=True)
    view = timeline.aligned(replay=1, replays=4)
    marks = timeline.scene(view).marks
    lacking = [view.panels[panel].title for panel in marks["panel"][marks["paint"] == Paint.MISSING]]
    assert lacking == ["Replay 2 of 4", "Replay 4 of 4"]
    assert timeline.typical_replay() == 4


def test_no_outline_is_guessed_where_a_replay_cannot_be_tied_to_its_capture():
    timeline = _two_graphs(numbered=False)
    paints = timeline.scene(timeline.opening()).paints
    assert Paint.DROPPED in paints
    assert Paint.MISSING not in paints


def test_a_launch_dropped_late_in_a_slow_capture_is_in_the_opening_window():
    timeline = _two_graphs(numbered=True)
    view = timeline.opening()
    marks = timeline.scene(view).marks
    (dropped,) = marks[(marks["paint"] == Paint.DROPPED) & ~marks["on_host"]].itertuples()
    assert view.window_us[0] <= dropped.start_us < dropped.end_us <= view.window_us[1] < 10
    assert "after its first launch" in view.panels[dropped.panel].title


def test_replays_queued_behind_earlier_work_are_aligned_where_they_start_on_the_gpu():
    calls = _calls(*((CallKind.GRAPH_LAUNCH, 1_000 * n, 1) for n in range(4)))
    timeline = _timeline(calls=calls, ops=_ops(10**7 + np.arange(4) * 50_000, 50_000, correlation=[1, 2, 3, 4]))
    marks = timeline.scene(timeline.opening()).marks
    assert marks["start_us"][~marks["on_host"]].tolist() == [0, 0, 0]


def _waiting(*waits_ns: int) -> Timeline:
    """A replay for each wait, which falls between its two kernels."""
    calls = _calls(*((CallKind.GRAPH_LAUNCH, 10**7 * n, 1) for n in range(len(waits_ns))))
    starts_ns = np.column_stack((calls["start_ns"] + 1_000, calls["start_ns"] + 5_000 + waits_ns)).ravel()
    return _timeline(calls=calls, ops=_ops(starts_ns, 4_000, correlation=calls["correlation"].repeat(2)))


def test_it_opens_past_replays_that_mostly_wait():
    timeline = _waiting(0, 6 * 10**6, 6 * 10**6, 1_000, 1_000)
    assert [panel.title for panel in timeline.opening().panels] == ["Replay 4 of 5", "Replay 5 of 5"]
    assert timeline.opening().window_us[1] < 20
    assert jumps.checked(timeline, Place(replay=99)) == jumps.checked(timeline, Place()) == Place(replay=4)
    assert _waiting(*[6 * 10**6] * 3).opening_place == _waiting(0, 0, 0).opening_place == Place()


def test_a_link_with_a_range_and_no_replay_means_the_second_even_if_it_waits():
    timeline = _waiting(0, 6 * 10**6, 1_000)
    place = jumps.checked(timeline, Place.parse({"from": "6000", "to": "6020"}))
    assert (timeline.view(place).panels[0].title, place.window_us) == ("Replay 2 of 3", (6000, 6020))


def test_an_empty_recording_has_an_empty_scene():
    timeline = Timeline(Recording())
    assert timeline.empty
    assert timeline.scene(timeline.opening()).marks.empty
    assert timeline.scene(timeline.aligned()).marks.empty
