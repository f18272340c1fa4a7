"""A dispatch mode hides autocast from an operator's kernel, and from those that it calls. The transform does not."""

import contextlib
import functools
import itertools
import sys
import warnings

import pytest
import torch
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

from tests.graphs.test_autocast import STEPS, assert_replayed, autocast, project, rows
from tests.graphs.twins import same_story, traced_by, unseen
from workbench.graphs import EagerWarning, Graphed, Policy, eager
from workbench.graphs.optrace.autocast_notes import in_use
from workbench.graphs.state.tracer import paused

pytestmark = pytest.mark.filterwarnings("error::workbench.graphs.EagerWarning")


def in_float32(x):
    with torch.autocast(x.device.type, enabled=False):
        return project(x, x.t())


def on_one_line(x):
    weight = x.t()[None, :, :1].expand(2, 8, 8)
    with torch.autocast(x.device.type, enabled=False): return torch.bilinear(x, x, weight)  # noqa: E701  # fmt: skip


def guarded_on_one_line(x):
    weight = x.t()[None, :, :1].expand(2, 8, 8)
    with torch._C._DisableAutocast(): return torch.bilinear(x, x, weight)  # noqa: E701  # fmt: skip


def set_on_one_line(x):
    weight, switch = x.t()[None, :, :1].expand(2, 8, 8), functools.partial(torch.set_autocast_enabled, x.device.type)
    switch(False); result = torch.bilinear(x, x, weight); switch(True)  # noqa: E702  # fmt: skip
    return result


def jagged(x):
    nested = torch.nested.nested_tensor_from_jagged(x, torch.arange(0, 5, 2, device=x.device))
    nested.unflatten(-1, (2, 4)).is_contiguous()
    return x @ x.t()


LIBRARY = torch.library.Library("test_autocast", "FRAGMENT")
KERNELS = {"plainly": lambda x: project(x, x.t()), "in_float32": in_float32, "brief": on_one_line}
for name, kernel in (KERNELS | {"guarded": guarded_on_one_line, "set": set_on_one_line}).items():
    LIBRARY.define(f"{name}(Tensor x) -> Tensor")
    LIBRARY.impl(name, kernel, "CompositeImplicitAutograd")
KERNELS_THAT_CALL_OTHERS = {
    "composite": torch.ops.test_autocast.plainly,
    "switched off": torch.ops.test_autocast.in_float32,
    "on one line": torch.ops.test_autocast.brief,
    "guarded on one line": torch.ops.test_autocast.guarded,
    "set on one line": torch.ops.test_autocast.set,
    "subclass": lambda x: project(TwoTensor(x, x + 1), x.t()).b,
    "custom": lambda x: project(x, x.t()),
    "affine_grid": lambda x: nn.functional.affine_grid(x[:2, :3][None], [1, 1, 4, 4], align_corners=False),
    "bilinear": lambda x: nn.functional.bilinear(x, x, x.t()[None, :, :1].expand(2, 8, 8)),
    "cdist": lambda x: torch.cdist(x, x + 1, compute_mode="use_mm_for_euclid_dist"),
    "gru_cell": lambda x: torch.gru_cell(x, x, x.repeat(6, 1), x.repeat(6, 1)),
    "pinv": lambda x: torch.linalg.pinv(torch.complex(x, x.flip(0))),
    "hfft": lambda x: torch.fft.hfft(torch.complex(x, x.flip(0))),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", KERNELS_THAT_CALL_OTHERS)
def test_a_kernel_that_calls_other_operators_has_autocast_and_conjugation_as_in_eager(device, name, mode):
    def story(wrap):
        step = wrap(lambda x: KERNELS_THAT_CALL_OTHERS[name](x + 1) * 2)
        for _ in range(STEPS):
            with mode(), autocast(device):
                yield step(rows(device))

    assert_replayed(same_story(story))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
@pytest.mark.parametrize("pinverse", [torch.pinverse, torch.Tensor.pinverse, torch.ops.aten.pinverse])
def test_pinverse_stays_in_float32_and_the_pinv_that_it_calls_does_not(device, pinverse, mode):
    if device != "cpu":
        pytest.skip("autocast has a rule for pinverse only on the host")

    def story(wrap):
        step = wrap(lambda x: [invert(x + 1) * 2 for invert in (pinverse, torch.linalg.pinv)])
        for _ in range(STEPS):
            with mode(), autocast(device):
                results = step(rows(device))
            assert [each.dtype for each in results] == [torch.float32, torch.bfloat16]
            yield results

    assert_replayed(same_story(story))


@pytest.mark.filterwarnings("ignore::workbench.graphs.EagerWarning")
def test_a_subclass_that_is_asked_for_its_sizes_leaves_autocast_on(device):
    def story(wrap):
        step = wrap(jagged)
        with torch.no_grad(), autocast(device):
            return [step(rows(device)) @ rows(device) for _ in range(STEPS)]

    same_story(story)


def test_a_nested_tensor_in_inference_mode_runs_its_own_kernel(device):
    def story(wrap):
        layer = nn.Linear(8, 8).to(device)
        step = wrap(lambda x: layer(torch.nested.as_nested_tensor([x[:1], x[1:]])).to_padded_tensor(0.0))
        with torch.inference_mode():
            return [step(rows(device)) for _ in range(STEPS)]

    with warnings.catch_warnings(action="ignore", category=UserWarning), pytest.warns(EagerWarning, match="nested"):
        same_story(story)


LEAVES = {
    "custom": lambda x: project(x, x.t()),
    "torch's": lambda x: torch.affine_grid_generator(x[:2, :3][None], [1, 1, 4, 4], False),
    "bilinear": KERNELS_THAT_CALL_OTHERS["bilinear"],
    "subclass": KERNELS_THAT_CALL_OTHERS["subclass"],
}
SWITCHES = {
    "on": autocast,
    "off": functools.partial(autocast, enabled=False),
    "guard": lambda _: torch._C._DisableAutocast(),
}
PROGRAMS = st.recursive(
    st.sampled_from(list(LEAVES)),
    lambda inner: st.tuples(st.sampled_from([*SWITCHES, "operator", "with a rule"]), st.lists(inner, min_size=1)),
    max_leaves=5,
)
NUMBERS = itertools.count()


def compose(program):
    """A function that gives the result of each leaf. An inner node is a `with` block, or an operator in Python."""
    if isinstance(program, str):
        return lambda x: [LEAVES[program](x)]
    kind, parts = program[0], [compose(each) for each in program[1]]

    def in_turn(x):
        return [result for part in parts for result in part(x)]

    def switched(x):
        with SWITCHES[kind](x.device.type):
            return in_turn(x)

    if kind in SWITCHES:
        return switched
    LIBRARY.define(f"{(name := f'composed{next(NUMBERS)}')}(Tensor x) -> Tensor[]")
    LIBRARY.impl(name, in_turn, "CompositeImplicitAutograd")
    for device in ("cpu", "cuda") if kind == "with a rule" else ():
        torch.library.register_autocast(f"test_autocast::{name}", device, torch.float32, lib=LIBRARY)
    return getattr(torch.ops.test_autocast, name)


@settings(max_examples=20, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(PROGRAMS, st.booleans(), st.sampled_from([torch.no_grad, torch.inference_mode]))
@example(("operator", [("off", ["custom", "torch's"]), "custom"]), True, torch.no_grad)
@example(("operator", [("on", ["custom", "torch's", "subclass"]), "custom"]), False, torch.no_grad)
@example(("with a rule", ["custom", ("on", ["custom", "bilinear"])]), True, torch.inference_mode)
def test_python_kernels_may_switch_autocast_in_any_way(device, program, enabled, mode):
    kernel = compose(("operator", [program]))

    def story(wrap):
        step = wrap(lambda x: [each * 2 for each in kernel(x + 1)])
        for _ in range(STEPS):
            with mode(), autocast(device, enabled=enabled):
                results = step(rows(device))
            yield results

    assert_replayed(same_story(story, warm_ups=4))


@pytest.mark.parametrize("enabled", [True, False])
def test_a_kernel_that_an_eager_function_reaches_late_has_autocast_as_in_eager(device, enabled):
    kernel = compose(("operator", [("off" if enabled else "on", ["custom"])]))

    def story(wrap):
        late = unseen([False] * 3 + [True, False, True] * STEPS)
        branch = eager(reason="a test")(lambda x: kernel(x)[0].float() if late() else x[:, :4] * 2)
        step = wrap(lambda x: branch(x + 1) * 2)
        for _ in range(2 * STEPS):
            with torch.no_grad(), autocast(device, enabled=enabled):
                result = step(rows(device))
            yield result

    assert_replayed(same_story(story, warm_ups=8))


READS = {
    "a number": lambda x, _: bool(x[0, 0] > 50),
    "a later number": lambda x, _: bool(x[0, 0] < 500) and bool(x[0, 0] > 50),
    "a size": lambda x, _: len(x[x > 50]) > 0,
    "a copy": lambda x, _: x[0, 0].to("cpu", copy=True).tolist() > 50,
    "a host tensor": lambda _, flag: flag.tolist(),
}


@pytest.mark.parametrize("late_call", [2, 3, 5])
@pytest.mark.parametrize("read", READS)
def test_a_kernel_that_a_branch_on_data_reaches_late_has_autocast_as_in_eager(device, read, late_call):
    if device == "cpu" and read in ("a copy", "a host tensor"):
        pytest.skip("the host is the device")
    kernel = compose(("operator", [("on", ["custom"])]))

    def story(wrap):
        step = wrap(lambda x, flag: kernel(x)[0].float() if READS[read](x, flag) else x[:, :4] * 2)
        for late in (call == late_call for call in range(STEPS)):
            with torch.no_grad():
                result = step(rows(device) + 100 * late, torch.tensor(late) if "host" in read else None)
            yield result

    with warnings.catch_warnings(action="ignore", category=EagerWarning):
        same_story(story, warm_ups=6)


def test_a_number_that_stays_the_same_costs_no_tracing(device):
    traced = []

    def note():
        traced.append(in_use() is not None)

    def step(x):
        x.sum().item()
        with paused():
            note()
        return x * 2

    fast = Graphed(step, Policy(warm_ups=9))
    for value in (1.0, 1.0, 1.0, 1.0, 2.0, 2.0):
        fast(torch.full((4,), value, device=device))
    assert traced[2:] == [False, False, True, False]


def test_a_trace_function_that_sets_itself_again_as_coverage_does_changes_nothing(device):
    def tracer(*_):
        sys.settrace(tracer)

    def story(wrap):
        step = wrap(KERNELS_THAT_CALL_OTHERS["switched off"])
        with torch.no_grad(), autocast(device):
            return [step(rows(device)) for _ in range(STEPS)]

    with traced_by(tracer):
        assert_replayed(same_story(story, warm_ups=4))
        assert sys.gettrace() is tracer


@pytest.mark.parametrize("block", [contextlib.nullcontext, torch.profiler.record_function])
def test_a_debugger_sees_the_later_warm_up_calls_of_a_model_with_no_autocast_or_custom_operator(device, block):
    def step(x):
        with block("as round an optimiser's step"):
            return x @ x.t()

    fast, seen = Graphed(step, Policy(warm_ups=5)), []
    with traced_by(lambda frame, *_: seen.append(number) if frame.f_code is step.__code__ else None):
        for number in range(1, 6):  # noqa: B007
            fast(rows(device))
    assert seen == [1, 3, 4, 5]
