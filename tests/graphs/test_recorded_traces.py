"""The planner on operator traces that were recorded on a GPU."""

import dataclasses

import pytest

from tests.recorded import events
from workbench.graphs import Policy, plan
from workbench.graphs.optrace.changes import first_change
from workbench.records.events import Regions
from workbench.records.recording import Recording

RUNS = [("regions_resnet50", 0), ("regions_gpt2", 0), ("regions_blocks", 0), ("regions_blocks", 1)]


def entry(name, index=0):
    (only,) = Recording(events(name, index)).last(Regions).report.entries
    return only


def graphs(made):
    return len(
        {number if step.shares is None else step.shares for number, step in enumerate(made.steps) if step.graphed}
    )


@pytest.mark.parametrize(("name", "index"), RUNS)
def test_planning_again_gives_the_regions_that_the_gpu_ran(name, index):
    ran = entry(name, index)
    again = plan(ran.plan.trace)
    assert again.steps == [dataclasses.replace(step, nodes=None) for step in ran.plan.steps]
    assert (again.inputs, again.effects, graphs(again)) == (ran.plan.inputs, ran.plan.effects, ran.graphs)
    assert 0 < again.peak_bytes <= ran.pool_bytes


@pytest.mark.parametrize(
    ("name", "weights", "argument"), [("regions_resnet50", 267, "x"), ("regions_gpt2", 148, "ids")]
)
def test_a_real_model_is_one_region_and_only_its_argument_is_copied(name, weights, argument):
    made = plan(entry(name).plan.trace)
    assert (len(made.regions), made.breaks, made.refusal) == (1, [], "")
    assert [each.name for each in made.inputs if each.kind != "static"] == [argument]
    assert len(made.inputs) == weights + 1


def test_an_operator_marked_unsafe_splits_gpt2_into_layers_that_share_a_plan():
    trace = entry("regions_gpt2").plan.trace
    made = plan(trace, Policy(unsafe=["aten.tanh"]))
    assert [trace.ops[step.start].family for step in made.breaks] == ["aten.tanh"] * 12
    middle = made.regions[1:-1]
    assert {step.template for step in middle} == {made.steps.index(middle[0])}


def test_each_mask_breaks_the_graph_at_its_line():
    made = plan(entry("regions_blocks").plan.trace)
    assert [str(made.trace.ops[step.start]) for step in made.breaks] == 6 * [
        "aten.index (trimmed_blocks.py:22)",
        "aten.mean (trimmed_blocks.py:22)",
    ]


@pytest.mark.parametrize(
    ("tied", "options", "count"),
    [(False, {}, 7), (False, {"copy_weights": True}, 3), (True, {}, 3), (True, {"share_graphs": False}, 7)],
)
def test_repeated_blocks_share_a_graph_as_their_weights_and_the_policy_allow(tied, options, count):
    assert graphs(plan(entry("regions_blocks", int(tied)).plan.trace, Policy(**options))) == count


def test_the_key_holds_shape_dtype_and_modes_and_every_later_call_hit_it():
    ran = entry("regions_resnet50")
    assert ran.key == "x: bfloat16[1, 3, 224, 224], grad, eval"
    assert (ran.phase, ran.hits - ran.replays) == ("graphed", Policy().warm_ups + 1)


def test_another_operator_sequence_is_a_change():
    resnet, gpt2 = (entry(name).plan.trace for name, _ in RUNS[:2])
    assert "aten.convolution" in first_change(resnet, gpt2)
