"""The pure parts: planner, tags, memory effects and cache."""

import subprocess
import sys
import types

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from workbench.graphs import Cache, Policy, Tags, plan
from workbench.graphs.build.preview import preview
from workbench.graphs.optrace.changes import first_change
from workbench.graphs.variants import Variants
from workbench.records.events import Regions
from workbench.records.plan import Buffer, Effects, Entry, Op, Report, Trace, Value
from workbench.records.recording import decode, encode

NAMES = ["aten.sin.default", "aten.cos.default", "aten.sort.default", "aten.nonzero.default", "c10d.allreduce_.default"]


@st.composite
def traces(draw):
    trace = Trace(buffers=[Buffer(16, "input", "x")])
    for index, name in enumerate(draw(st.lists(st.sampled_from(NAMES), max_size=20))):
        source, result = (Value(n, (4,), (1,), 0, "float32", 16) for n in (draw(st.integers(0, index)), index + 1))
        trace.buffers.append(Buffer(16, "operator", born=index))
        trace.ops.append(Op(name, inputs=[source], outputs=[result]))
    return trace


@given(traces(), st.sets(st.sampled_from(["aten.sort", "aten.cos"])))
def test_steps_cover_the_trace_and_regions_are_as_long_as_they_can_be(trace, unsafe):
    made = plan(trace, Policy(unsafe=unsafe))
    assert [index for step in made.steps for index in range(step.start, step.stop)] == list(range(len(trace.ops)))
    assert not any(a.graphed and b.graphed for a, b in zip(made.steps, made.steps[1:], strict=False))
    fused = {op.family for step in made.regions for op in trace.ops[step.start : step.stop]}
    assert not fused & {*unsafe, "aten.nonzero", "c10d.allreduce_"}
    assert all(made.reasons) and sum(step.effects.allocated_bytes for step in made.steps) == 16 * len(trace.ops)


@given(traces())
def test_no_policy_can_graph_a_size_that_depends_on_the_data(trace):
    class Reckless(Policy):
        def can_fuse(self, op):
            return True

    dynamic = set()
    for op in trace.ops:
        if op.family == "aten.nonzero" or op.inputs[0].buffer in dynamic:
            dynamic.add(op.outputs[0].buffer)
    assert {step.start + 1 for step in plan(trace, Reckless()).breaks} == dynamic


@given(traces())
def test_a_stored_trace_gives_the_same_plan(trace):
    made = plan(trace)
    stored = decode(encode(Regions(Report([Entry("key", "graphed", plan=made)])))).report.entries[0].plan
    assert plan(stored.trace) == stored == made
    assert first_change(trace, stored.trace) == ""


@given(st.integers(1, 4), st.lists(st.integers(0, 5), max_size=40))
def test_the_cache_keeps_the_keys_that_were_used_last(capacity, keys):
    cache = Cache(capacity)
    for key in keys:
        if key in cache.variants:
            cache.hit(cache.variants[key].entries[0])
        else:
            cache.put(key, types.SimpleNamespace(hits=0, evicted=list), Variants())
    assert [entry.key for entry in cache.entries.values()] == list(dict.fromkeys(reversed(keys)))[:capacity][::-1]
    assert (len(keys) - cache.hits - cache.evictions, len(cache.variants)) == (len(cache), len(cache))


def test_the_newest_rule_that_applies_decides_and_then_the_parents():
    parent = Tags()
    parent.unsafe("mine::scan", "it waits")
    own = Tags(parent)
    own.safe("mine.*", "it is short", when=lambda op: op.arguments["length"] < 8)
    assert [own.of(Op("mine.scan.default", arguments={"length": n})).reason for n in (4, 9)] == [
        "it is short",
        "it waits",
    ]
    with pytest.raises(TypeError, match="not an operator"):
        own.unsafe(torch.sort, "a function")


@pytest.mark.parametrize("options", [{"warm_ups": 1}, {"borow_outputs": True}])
def test_a_bad_option_is_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Policy(**options)


def test_memory_effects_of_each_operator():
    made = preview(lambda x: (x * 2).add_(1).view(4, 4).sum(0).neg(), (torch.ones(16),), Policy()).entries[0].plan
    assert made.effects == [
        Effects(64, 0, 0, 64),
        Effects(0, 64, 0, 64),
        Effects(0, 0, 64, 64),
        Effects(16, 0, 0, 80),
        Effects(16, 0, 0, 32),
    ]
    assert made.steps[0].effects == Effects(96, 64, 64, 80)


def test_planning_needs_no_torch():
    code = "import sys, workbench.graphs as g, workbench.records.plan as r; g.plan(r.Trace()); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "msgspec", "pydantic"} & set(loaded)
