"""Where a step's time goes, what a graph would gain, and what would break it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.analysis.loops import Loop, events_of, model, profile_of
from workbench.analysis.steps.advice import next_steps
from workbench.analysis.steps.arrays import unions
from workbench.analysis.steps.blockers import blockers
from workbench.analysis.steps.estimate import estimate
from workbench.analysis.steps.gaps import Cause
from workbench.analysis.steps.ranking import ranked_gaps, ranked_work
from workbench.analysis.steps.wording import headline, main_cause
from workbench.analysis.summary import analyse
from workbench.records.recording import Recording


def looped(step, count=5, **options):
    loop = Loop(**options)
    for number in range(count):
        with loop.inside(f"ProfilerStep#{number}"):
            step(loop, number)
    return loop


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 30), st.integers(0, 9)), min_size=1, max_size=20))
def test_a_union_counts_each_moment_once(spans):
    groups, starts, lengths = map(np.array, zip(*spans, strict=True))
    covered = [{t for g, start, n in spans if g == group for t in range(start, start + n)} for group in range(3)]
    assert unions(groups, starts, starts + lengths, 3).tolist() == list(map(len, covered))


@pytest.mark.parametrize(
    ("step", "cause", "operator"),
    [
        (lambda loop, _: loop.kernels(model(), operator="aten::mm"), Cause.LAUNCHING, "aten::mm"),
        (lambda loop, _: loop.kernels("ab", us=50).item().sleep(60), Cause.READ_BACK, "aten::item"),
        (lambda loop, _: loop.upload().sleep(60).kernels("ab", us=50), Cause.COPY, "aten::to"),
        (
            lambda loop, _: loop.kernels("ab", us=50, operator="aten::mm").item().sleep(9000),
            Cause.OTHER_CODE,
            "aten::mm",
        ),
        (
            lambda loop, n: (
                loop.kernels("a", us=50).kernels(["ncclAllReduce"], stream=9, after_us=9000 * (n + 1)).sync()
            ),
            Cause.OTHER_STREAM,
            "ncclAllReduce",
        ),
    ],
)
def test_each_gap_has_its_cause_and_its_operator(step, cause, operator):
    kind = profile_of(looped(step)).main
    first, *_ = rows = ranked_gaps(kind, "operator")
    assert (main_cause(kind), first.cause, first.name) == (cause, cause, operator)
    assert sum(row.time_us for row in rows) == pytest.approx(kind.idle_us) == kind.time_us - kind.busy_us
    assert kind.work.recording.ops["start_ns"][first.op] == first.span_ns[1]


def test_work_outside_graphs_is_ranked_apart_from_the_graphs_own():
    kind = profile_of(looped(lambda loop, _: loop.replay("ab", us=30).kernels("cc", us=4).kernels("d", us=9))).main
    assert [(row.name, row.per_step, row.time_us) for row in ranked_work(kind, "kernel", graphed=False)] == [
        ("d", 1, 9),
        ("c", 2, 8),
    ]
    assert {row.name for row in ranked_work(kind, "operator", graphed=True)} == {"a", "b"}


def test_a_host_that_runs_ahead_does_not_shorten_the_step():
    profile = profile_of(looped(lambda loop, _: loop.kernels(model(), us=500)))
    assert (profile.summary().median_us, profile.summary().idle_us) == (26 * 500, 0)
    assert headline(profile).endswith("0% idle. Graphs will not help: the GPU is already busy.")


def test_a_launch_bound_step_gains_and_its_headline_says_how_much():
    summary = analyse(Recording(events_of(looped(lambda loop, _: loop.kernels(model()).sync(), launch_us=20))))
    assert summary.steps.graphed_us == pytest.approx(26 * 2.4 + 8)
    assert summary.headline == (
        "A step takes 540.0 µs. The GPU spends 10% in eager work and 90% idle, mainly because the host was still "
        "launching. As one graph it would take an estimated 70.4 µs: 3.2 to 7.7× faster."
    )
    assert (summary.verdict, summary.timings) == ("inconclusive", [])


def test_no_gain_is_promised_for_what_a_graph_does_not_remove():
    loading = estimate(profile_of(looped(lambda loop, _: loop.sleep(9000).kernels("ab", us=50).sync())).main)
    replaying = profile_of(looped(lambda loop, _: loop.replay("ab").sync()))
    assert loading.least_gain == 1 and "one graph already" in headline(replaying)


def test_what_would_break_the_capture_is_listed_in_order():
    def step(loop, number):
        loop.upload().kernels("a").item().kernels("b").sync().upload()
        loop.kernels("c", operator="aten::cat", shapes=f"{number + 1}×64").kernels("d").item().sync()

    found = blockers(profile_of(looped(step)).main)
    assert [(each.what, each.operator, each.at_edge) for each in found] == [
        ("read-back", "aten::item", False),
        ("synchronisation", "cudaStreamSynchronize", False),
        ("pageable copy", "aten::to", False),
        ("changing shape", "aten::cat", False),
        ("pageable copy", "aten::to", True),
        ("read-back", "aten::item", True),
    ]
    assert found[3].detail == "Its inputs were 1×64, then 2×64."


def test_a_first_step_that_differs_is_no_changing_shape():
    assert blockers(profile_of(looped(lambda loop, n: loop.kernels("ab", shapes="1" if n else "2").sync())).main) == []


def test_the_slowest_rank_is_the_one_that_the_others_wait_for():
    def rank(process, compute_us):
        def step(loop, _):
            loop.kernels("a", us=compute_us).kernels(["ncclDevKernel_AllReduce"], us=1000 - compute_us).sync()

        return looped(step, process=process)

    profile = profile_of(rank(0, 300), rank(1, 900), rank(2, 500))
    assert [(each.total_us, each.waiting_us) for each in profile.collectives] == [(700, 600), (100, 0), (500, 400)]
    assert profile.slowest == 1 and "on rank 1" in headline(profile)


def test_streams_that_a_slow_host_kept_apart_overlap_in_a_graph_unless_their_kernels_fill_the_gpu():
    def forked(us):
        def step(loop, _):
            loop.join().kernels("a" * 20, us=us, stream=8).kernels("b" * 20, us=us).join().sync()

        return estimate(profile_of(looped(step, launch_us=1000)).main).graphed_us

    assert (forked(3), forked(500)) == pytest.approx((20 * 3.4 + 8, 40 * 495 + 8))


def test_holes_within_a_replay_are_not_laid_to_another_stream():
    loop = looped(lambda loop, _: loop.replay("abc").sync().sleep(20_000))
    for index, op in enumerate(loop.ops):
        op["start_ns"], op["end_ns"] = (op[edge] + index % 3 * 9_000_000 for edge in ("start_ns", "end_ns"))
    profile = profile_of(loop)
    assert main_cause(profile.main) == Cause.UNRECORDED and profile.summary().graphed_us > 18_000


@pytest.mark.parametrize(
    ("step", "said"),
    [
        (lambda loop, _: loop.kernels(model()).sync(), "Nothing within it would break that"),
        (lambda loop, _: loop.kernels(model()).item().kernels("z"), "Mend the 1 place below"),
        (lambda loop, _: loop.kernels("a", us=900).kernels("b", us=99), "The costliest work is `a`"),
        (lambda loop, _: loop.kernels("a").kernels(["ncclAllReduce"], us=900), "Import the other ranks' files"),
        (lambda loop, _: loop.sleep(9000).kernels("ab").sync(), "the host ran other code, most of all before `a`"),
    ],
)
def test_the_first_advice_is_about_the_largest_share(step, said):
    profile = profile_of(looped(step))
    assert said in next_steps(profile, blockers(profile.main))[0]
