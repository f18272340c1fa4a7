"""Which launches make a step."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.analysis.loops import Loop, model, profile_of
from workbench.analysis.steps import repeats
from workbench.records.events import Window

words = st.lists(st.sampled_from("abcdefgh"), min_size=1, max_size=6)
bodies = st.builds(
    lambda head, layer, layers, tail: [*head, *layer * layers, *tail], words, words, st.integers(1, 8), words
)
quick = settings(max_examples=40)


def sizes(profile):
    """The operations in each step of each kind, the main kind first."""
    (measured,) = profile.processes
    lengths = measured.found.hi - measured.found.lo
    return None if measured.found.whole else [lengths[kind.steps].tolist() for kind in measured.kinds]


@quick
@given(bodies, st.integers(2, 9), st.booleans())
def test_a_loop_that_waits_has_its_steps_whatever_repeats_within_them(body, count, set_up):
    loop = Loop().kernels(["init"] * set_up).sync()
    for _ in range(count):
        loop.kernels(["first", *body]).sync()
    assert sizes(profile_of(loop))[0] == [len(body) + 1] * count


@quick
@given(bodies, st.integers(3, 9))
def test_a_loop_that_never_waits_has_them_too(body, count):
    loop = Loop().kernels(["first", *body, "last"] * count).sync()
    assert sizes(profile_of(loop)) == [[len(body) + 2] * count]


@quick
@given(bodies, st.integers(4, 9), st.data())
def test_a_recording_that_begins_and_ends_within_a_step_has_the_whole_ones(body, count, data):
    body = ["first", *body, "last"]
    begin, end = (data.draw(st.integers(1, len(body) - 1)) for _ in range(2))
    loop = Loop().kernels(body[-max(1, begin * 3 // 4) :]).sync()
    for _ in range(count):
        loop.kernels(body).sync()
    assert sizes(profile_of(loop.kernels(body[:end])))[0] == [len(body)] * count


@quick
@given(st.integers(2, 6), st.integers(6, 20), st.data())
def test_stray_launches_of_another_thread_do_not_change_the_count(layers, count, data):
    loop, body = Loop(), model(layers)
    noisy = data.draw(st.sets(st.integers(0, count - 1), max_size=count // 3))
    for step in range(count):
        at = data.draw(st.integers(1, len(body) - 1))
        loop.kernels([*body[:at], *["stray"] * (step in noisy), *body[at:]]).item()
    assert len(sizes(profile_of(loop))[0]) == count


@quick
@given(st.permutations([a + b for a in "abcdef" for b in "ghijkl"]))
def test_launches_that_do_not_repeat_have_no_steps(names):
    assert profile_of(Loop().kernels(names)).summary() is None


@pytest.mark.parametrize("layers", [2, 12, 80])
def test_the_layers_of_one_pass_are_not_steps(layers):
    profile = profile_of(Loop().kernels(model(layers)).item())
    assert sizes(profile) is None and profile.main.busy_us == 2 * len(model(layers)) + 1


def test_layers_that_each_read_back_are_not_steps_either():
    loop = Loop()
    for _ in range(4):
        loop.kernels(["embed"])
        for _ in range(6):
            loop.kernels(["norm", "route"]).item().kernels(["expert", "add"])
        loop.kernels(["head", "sample"]).item()
    assert sizes(profile_of(loop)) == [[34] * 4]


@pytest.mark.parametrize("waits", [False, True])
def test_a_log_line_every_ten_steps_does_not_make_them_one(waits):
    loop = Loop()
    for step in range(40):
        loop.kernels(model())
        if waits:
            loop.sync()
        if step % 10 == 9:
            loop.item()
    assert len(sizes(profile_of(loop))[0]) == 40


def test_a_long_recording_is_cut_by_the_pattern_of_a_part_of_it(monkeypatch):
    monkeypatch.setattr(repeats, "_SAMPLE", 200)
    assert sizes(profile_of(Loop().kernels(["init", *model() * 50]).sync())) == [[26] * 50]


def test_a_step_holds_many_graph_launches():
    loop = Loop()
    for _ in range(5):
        for _ in range(6):
            loop.replay(["norm", "project"]).kernels(["attend"], us=5)
        loop.kernels(["sample"]).item()
    steps = profile_of(loop).summary()
    assert (steps.count, steps.busy_us, steps.outside_graphs_us) == (5, 6 * 9 + 3, 6 * 5 + 3)


def test_prefill_and_decode_are_kept_apart():
    loop = Loop()
    for _ in range(2):
        for step in range(8):
            loop.kernels([*model(), "sample"], us=2 if step else 90, grid=(1 if step else 200, 1, 1)).item()
    decode, prefill = profile_of(loop).processes[0].kinds
    assert [(len(kind.steps), kind.busy_us) for kind in (decode, prefill)] == [(14, 55), (2, 27 * 90 + 1)]


@pytest.mark.parametrize(
    "names",
    [
        ["step[EXTEND bs=1 toks=90]", "step[DECODE bs=1]", "step[DECODE bs=2]"],
        ["execute_context_1(88)_generation_0(0)", *(f"execute_context_0(0)_generation_{n}({n})" for n in (1, 2))],
        ["prefill", "decode", "decode"],
    ],
)
def test_a_servers_ranges_say_which_is_which(names):
    loop = Loop()
    for name in names:
        with loop.inside(name):
            loop.kernels(model())
    kinds = profile_of(loop).processes[0].kinds
    assert [(kind.phase, len(kind.steps)) for kind in kinds] == [("decode", 2), ("prefill", 1)]


def marked(step_name="iteration {}"):
    loop = Loop()
    with loop.inside("epoch"):
        for step in range(5):
            with loop.inside(step_name.format(step)):
                with loop.inside("forward"):
                    for layer in range(4):
                        with loop.inside(f"layer {layer}"):
                            loop.kernels(["norm", "project", "add"])
                loop.kernels(["update"])
    return loop


@pytest.mark.parametrize(
    ("name", "by"), [("iteration {}", "iteration"), ("ProfilerStep#{}", "ProfilerStep"), ("work", "work")]
)
def test_the_range_that_is_the_step_is_told_from_its_parts_and_from_what_holds_it(name, by):
    steps = profile_of(marked(name)).summary()
    assert (steps.count, steps.busy_us, steps.found_by) == (5, 26, by)


def test_the_user_can_name_another_range():
    profile = profile_of(marked(), step="Forward")
    assert (profile.summary().count, profile.summary().busy_us) == (5, 24)
    assert profile_of(marked(), step="layer 2").summary().busy_us == 6


def test_the_replays_after_a_capture_are_the_steps_and_not_the_warm_up():
    loop = Loop().kernels(model() * 9).sync().capture()
    for _ in range(4):
        loop.replay(model())
    assert sizes(profile_of(loop)) == [[26] * 4, [26] * 9]
    assert profile_of(loop).summary().outside_graphs_us == 0


def test_no_step_reaches_from_one_window_to_the_next():
    loop, windows = Loop(), []
    for _ in range(3):
        start_us = loop.now_us
        for _ in range(2):
            loop.kernels(model()).sync()
        windows.append(Window(start_us * 1000, loop.now_us * 1000))
        loop.sleep(1_000_000)
    profile = profile_of(loop, facts=windows)
    assert (profile.summary().count, profile.main.measured.time_us.max()) == (6, 270)


@pytest.mark.parametrize("set_up", [[], ["init"]])
def test_a_loop_whose_only_wait_is_the_copy_of_its_input_keeps_its_last_step(set_up):
    loop = Loop().kernels(set_up)
    for _ in range(5):
        loop.upload().kernels(model())
    assert profile_of(loop.sync()).summary().count == 5


@pytest.mark.parametrize(
    "tuned", [["flush", "candidate"] * 300, [a + b for a in "abcdefghijklmnop" for b in "qrstuvwxyz"]]
)
def test_a_short_loop_after_a_long_set_up_is_found(tuned):
    loop = Loop().kernels(tuned).sync()
    for _ in range(6):
        loop.kernels("abcd").item()
    assert sizes(profile_of(loop))[0] == [5] * 6
