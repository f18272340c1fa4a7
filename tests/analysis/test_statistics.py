import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.analysis.spans import call_times, kernel_times
from workbench.analysis.statistics import interleaved_ratio, is_tight, median_interval, observed_spread_us, ratio
from workbench.analysis.sweeps import Point, crossovers
from workbench.analysis.timings import timing
from workbench.probe.clocks.sampling import CannotTime, Series, sample
from workbench.records.events import Samples
from workbench.records.tables import OPS

samples = st.lists(st.floats(0.5, 1e6), min_size=1, max_size=200)
paces = st.none() | st.floats(1, 100)


def timed(values, device_us=0.0, trusted=True, pace_us=None):
    return timing(Samples("eager", "wall", [float(value) for value in values], pace_us=pace_us), trusted, device_us)


@given(samples)
def test_the_interval_holds_the_median_and_stays_among_the_samples(values):
    low, high = median_interval(values)
    assert min(values) <= low <= np.median(values) <= high <= max(values)


@pytest.mark.parametrize("count", [12, 40, 400])
def test_the_interval_covers_the_true_median_of_skewed_times(count):
    random = np.random.default_rng(count)
    intervals = [median_interval(random.lognormal(0, 0.5, count)) for _ in range(300)]
    assert np.mean([low <= 1 <= high for low, high in intervals]) >= 0.92


def test_samples_that_drift_give_a_wider_interval_than_the_same_ones_shuffled():
    random = np.random.default_rng(0)
    drifting = np.linspace(10, 12, 1200) + random.normal(0, 0.05, 1200)
    assert np.ptp(median_interval(drifting)) > 4 * np.ptp(median_interval(random.permutation(drifting)))
    assert not is_tight(drifting)


@given(samples, samples, paces, paces, st.floats(0, 50))
def test_swapping_the_sides_inverts_the_ratio_and_its_outcome(a, b, a_pace_us, b_pace_us, device_us):
    a, b = timed(a, device_us, pace_us=a_pace_us), timed(b, device_us, pace_us=b_pace_us)
    one, other = ratio(a, b), ratio(b, a)
    assert one.low <= one.value <= one.high
    assert (one.value * other.value, one.low * other.high) == pytest.approx((1, 1))
    assert other.outcome == {"faster": "slower", "slower": "faster"}.get(one.outcome, one.outcome)


@given(samples)
def test_a_time_is_never_faster_than_itself_and_an_untrusted_one_has_no_ratio(values):
    assert ratio(timed(values), timed(values)).outcome in ("same", "ambiguous")
    assert ratio(timed(values), timed(values, trusted=False)) is None


def test_the_luck_of_a_process_is_not_called_a_difference():
    random = np.random.default_rng(1)
    runs = [timed(20 * random.lognormal(0, 0.08) + random.normal(0, 0.2, 500), device_us=2) for _ in range(400)]
    pairs = list(zip(runs[::2], runs[1::2], strict=True))
    called = [ratio(a, b).outcome in ("faster", "slower") for a, b in pairs]
    naive = [ratio(a, b, same_process=True).outcome in ("faster", "slower") for a, b in pairs]
    assert np.mean(called) <= 0.05 < 0.5 < np.mean(naive)


@given(st.floats(1, 100), st.floats(1, 20), st.floats(4, 8), st.floats(4, 8))
def test_a_slower_host_is_not_a_slower_step(device_us, launches, one_us, other_us):
    one, other = (timed([device_us + launches * us] * 50, device_us, pace_us=us) for us in (one_us, other_us))
    assert ratio(one, other).outcome in ("same", "ambiguous")


def test_knowing_both_paces_resolves_a_difference_in_host_time():
    before, after = timed([20] * 50, 2, pace_us=5), timed([28] * 50, 2, pace_us=5)
    assert ratio(before, after).outcome == "slower"
    assert ratio(before, timed([28] * 50, 2)).outcome == "ambiguous"


def test_the_hosts_pace_does_not_excuse_a_slower_kernel():
    assert ratio(timed([1005] * 50, 1000, pace_us=5), timed([1110] * 50, 1100, pace_us=10)).outcome == "slower"


@pytest.mark.parametrize(
    ("factor", "outcome"), [(0.95, "faster"), (1.002, "same"), (1.015, "ambiguous"), (1.05, "slower")]
)
def test_a_long_kernel_is_judged_to_a_few_percent(factor, outcome):
    assert ratio(timed([1000] * 50, 1000), timed([1000 * factor] * 50, 1000 * factor)).outcome == outcome


@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 50), st.integers(1, 30)), min_size=1, max_size=6), min_size=1, max_size=5
    )
)
def test_span_sum_and_union_equal_a_count_of_nanoseconds(calls):
    rows = [(index, 100 * index + start, length) for index, call in enumerate(calls) for start, length in call]
    ops = np.zeros(len(rows), OPS)
    ops["correlation"], ops["start_ns"], lengths = np.array(rows[::-1]).T
    ops["end_ns"] = ops["start_ns"] + lengths
    busy = [{tick for start, length in call for tick in range(start, start + length)} for call in calls]
    times = call_times(ops)
    assert times["busy"] * 1000 == pytest.approx([len(ticks) for ticks in busy])
    assert times["call"] * 1000 == pytest.approx([max(ticks) + 1 - min(ticks) for ticks in busy])
    assert times["sum"] * 1000 == pytest.approx([sum(length for _, length in call) for call in calls])
    assert kernel_times(ops, [""])[0].total_us == pytest.approx(np.median(times["sum"]))


@given(st.floats(1, 50), st.floats(0.1, 5))
def test_the_crossover_of_two_straight_lines_is_exact(fixed_us, each_us):
    points = [Point("", x, timed([1 + x * each_us]), timed([1 + fixed_us])) for x in (0, 3, 40, 600)]
    (crossing,) = crossovers(points)
    assert crossing.at == pytest.approx(fixed_us / each_us)
    assert crossing.graph_wins_above


def test_sampling_interleaves_and_a_refusal_ends_only_its_own_series():
    order = []

    def draw(name):
        return lambda count: order.append(name) or [5.0] * count

    def refuse(_count):
        raise CannotTime("no way.")

    series = [Series("a", "call", draw("a")), Series("b", "call", draw("b")), Series("c", "call", refuse)]
    sample(series, budget_s=0.01)
    assert "aaa" not in "".join(order)
    assert abs(order.count("a") - order.count("b")) <= 1
    assert [(len(one.values_us) >= 5, one.refusal) for one in series] == [(True, ""), (True, ""), (False, "no way.")]


def test_drift_that_two_interleaved_series_share_cancels():
    random = np.random.default_rng(2)
    speed = np.repeat([1, 1.5, 1, 1, 1.5], 120)
    eager, graph = (us * speed + random.normal(0, 0.2, 600) for us in (20, 22))
    assert interleaved_ratio(eager, graph).outcome == "slower"
    assert ratio(timed(eager), timed(graph), same_process=True).outcome == "ambiguous"


@pytest.mark.parametrize("repeats", [5, 20])
def test_the_spread_of_a_few_repeats_covers_the_next_run(repeats):
    runs = np.random.default_rng(repeats).normal(100, 3, (2000, repeats + 1))
    spreads_us = [observed_spread_us(row[1:], 100) for row in runs]
    covered = [abs(row[0] - 100) <= 1.96 * us for row, us in zip(runs, spreads_us, strict=True) if us]
    assert len(covered) > 0.95 * len(runs)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.015)
    assert observed_spread_us(runs[0, :4], 100) is None


def test_a_candidates_own_slow_tail_or_slow_launches_do_not_excuse_it():
    before = timed([100] * 21, pace_us=5)
    assert ratio(before, timed([200] * 11 + [5000] * 10, pace_us=5)).outcome == "slower"
    assert ratio(before, timed([1000] * 21, pace_us=50)).outcome == "slower"
