"""Fresh inputs, and the measure of how far two tensors are apart."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from workbench import BadInput, Workload
from workbench.graphs.state.compare import row_errors
from workbench.probe.check.inputs import Inputs, fresh

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def drawn(example, seed=0):
    return fresh(example, torch.Generator().manual_seed(seed))


@given(st.sampled_from(FLOATS), st.floats(1e-3, 1e3), st.sampled_from([-1, 0, 1]), st.integers(0, 99))
def test_floats_keep_scale_sign_and_special_entries(dtype, scale, sign, seed):
    example = torch.randn(2000, generator=torch.Generator().manual_seed(seed)) * scale
    example = (example.abs() * sign if sign else example).to(dtype)
    example[:3] = torch.tensor([math.nan, -math.inf, torch.finfo(dtype).min], dtype=dtype)
    values = drawn(example, seed + 100)
    torch.testing.assert_close(values[:3], example[:3], equal_nan=True)
    assert values[3:].double().square().mean().sqrt() == pytest.approx(scale, rel=0.2)
    assert (values[3:] * sign >= 0).all()
    assert (values[3:] != example[3:]).float().mean() > 0.9


def test_zeros_get_the_scale_one_and_probabilities_stay_probabilities():
    assert drawn(torch.zeros(4000)).std() == pytest.approx(1, rel=0.1)
    assert all(0 < drawn(example).min() <= drawn(example).max() <= 1 for example in (torch.rand(500), torch.ones(9)))


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30), st.integers(0, 99))
def test_integers_are_shuffled_unless_they_are_monotonic(numbers, seed):
    values = drawn(torch.tensor(numbers, dtype=torch.int32), seed).tolist()
    assert sorted(values) == sorted(numbers)
    assert values == numbers or numbers not in (sorted(numbers), sorted(numbers, reverse=True))


def test_each_column_of_an_index_table_keeps_its_range():
    table = torch.stack([torch.randint(3, (50,)), torch.randint(100, 200, (50,))], 1)
    assert drawn(table)[:, 0].max() < 3
    assert not torch.equal(drawn(table), table)


def test_inputs_are_written_in_place_and_alike_for_each_twin():
    def twin():
        inputs = torch.ones(3, 4).t().requires_grad_(), {"wide": torch.ones(1, 4).expand(5, 4)}
        return inputs, Inputs(Workload(print, inputs), seed=0)

    (one, ones), (other, others) = twin(), twin()
    before, state = (one[0].data_ptr(), one[0].stride()), torch.get_rng_state()
    for inputs in (ones, others):
        inputs.refresh(3)
    assert ones.varied
    assert (one[0].data_ptr(), one[0].stride()) == before
    assert torch.equal(one[1]["wide"], other[1]["wide"])
    assert torch.equal(state, torch.get_rng_state())


def test_a_sampler_of_another_shape_is_bad_input():
    with pytest.raises(BadInput, match=r"gave \(5,\) for input\[0\]"):
        Inputs(Workload(print, (torch.ones(4),), sampler=lambda: torch.ones(5)), 0).refresh(1)


@given(st.lists(st.floats(width=32), min_size=1, max_size=20), st.sampled_from(FLOATS))
def test_any_tensor_is_at_no_distance_from_itself(values, dtype):
    row = torch.tensor([values]).to(dtype)
    assert row_errors(row, row.clone(), None) == [0]


@given(st.floats(1e-20, 1e20))
def test_the_error_does_not_depend_on_the_scale(scale):
    a = torch.linspace(-1, 1, 20).unsqueeze(0)
    assert row_errors(a * scale, (a + 0.1) * scale, None) == pytest.approx(row_errors(a, a + 0.1, None), rel=1e-3)


@pytest.mark.parametrize("special", [math.nan, math.inf])
def test_a_special_value_in_another_place_is_infinitely_wrong(special):
    a, b = torch.ones(1, 9), torch.ones(1, 9)
    b[0, 4] = special
    assert row_errors(a, b, None) == row_errors(b, a, None) == [math.inf]


def test_a_mask_of_the_lowest_float_does_not_hide_an_error():
    a = torch.tensor([[torch.finfo(torch.float32).min] + [1.0] * 9])
    assert row_errors(a, a.index_fill(1, torch.tensor([5]), 2), None) == [0.5]
