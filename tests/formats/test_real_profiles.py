"""Steps in real profiles: torch 2.11's profiler on an H200."""

import pytest

import workbench
from tests.formats.programs import SAMPLES
from tests.recorded import summary
from workbench.analysis.steps.blockers import blockers
from workbench.analysis.steps.estimate import estimate
from workbench.analysis.steps.profile import Profile


def imported(*names):
    return workbench.import_file(SAMPLES / f"{name}.json.gz" for name in names)


def test_the_estimate_from_an_eager_profile_holds_for_the_graph_that_was_measured(store_path):
    result = imported("training_eager")
    eager_us, graph_us = (each.median_us for each in summary("training_step").timings if each.method == "wall")

    kind = Profile(result.recording).main

    assert (len(result.steps), result.run.summary.steps.graphed_us) == (5, pytest.approx(graph_us, rel=0.2))
    assert estimate(kind).least_gain < eager_us / graph_us < estimate(kind).most_gain
    sites = result.recording.sites
    assert [(each.what, sites[each.site].function) for each in blockers(kind)] == [
        ("pageable copy", "load"),
        ("read-back", "log"),
    ]
    backward = result.operations.query("operator == 'AddmmBackward0'")
    assert (
        set(backward.module.str.replace(r"_\d", "", regex=True)) == {"Sequential/Linear"}
        and backward.line.notna().all()
    )


def test_an_unmarked_generate_has_one_prefill_and_a_step_for_each_further_token(store_path):
    profile = Profile(imported("generate_unmarked").recording)

    assert [len(kind.steps) for kind in profile.processes[0].kinds] == [7, 1]
    assert {"read-back", "changing shape"} == {each.what for each in blockers(profile.main)}


def test_a_file_of_replays_takes_its_operators_from_the_file_of_their_capture(store_path):
    alone, joined = imported("split_replay"), imported("split_replay", "split_capture")

    assert (alone.verdict, joined.verdict, joined.launches.in_graph) == ("inconclusive", "no-fault-seen", 20)
    assert joined.operations.query("replay == 4").operator.tolist() == [
        *("aten::linear", "aten::gelu", "aten::linear", "aten::softmax", "aten::clone")
    ]
