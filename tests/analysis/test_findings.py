"""Each finding on a recording from a real GPU, with a sound twin that must stay silent."""

import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.recorded import FOLDERS, ROOT, bundle, events, summary
from workbench.analysis.accounting import Role, account
from workbench.analysis.catalogue import CATALOGUE
from workbench.analysis.names import shorten
from workbench.analysis.summary import analyse
from workbench.records.events import Gate, Recheck, TraceEnd
from workbench.records.recording import Recording

# The bundle, its first finding, the verdict, and words that the finding must have.
GALLERY = [
    ("cute_reduce", "dropped-launch", "unsound", "stream=stream"),
    ("kept_stream", "empty-graph", "unsound", "no kernel"),
    ("skipped_write", "stale-output", "unsound", "output[1]"),
    ("cached_cast", "input-ignored", "unsound", "does not follow"),
    ("cached_scale", "wrong-output", "unsound", "the graph has nothing from that line"),
    ("decaying_rate", "frozen-value", "unsound", "(rate) changes from 0.06561 to 0.059049"),
    ("late_branch", "frozen-value", "unsound", "step 46"),
    ("moving_average", "rebound-state", "unsound", "state['average']"),
    ("dropped_scratch", "dead-pointer", "unsound", "4,096 bytes"),
    ("clipped_norm", "host-sync", "uncapturable", "reads a value back"),
    ("open_fork", "capture-failed", "uncapturable", "unjoined"),
    ("forgotten_dropout", "replay-prologue", "sound", "2 kernels"),
    ("too_little_work", "slower-than-eager", "sound", "With its input copies"),
    ("new_batch", "rebound-input", "unsound", "The name batch"),
    ("unwaited_upload", "unordered-replay", "unsound", "writes its input at unwaited_upload.py:19"),
    ("shared_scratch", "overwritten-tensor", "unsound", "allocated at shared_scratch.py:15"),
    ("cleared_gradients", "lost-output", "unsound", "set_to_none=False"),
    ("collected_outputs", "kept-output", "sound", "keeps y"),
    ("uncopied_mask", "stale-input", "sound", "new_mask"),
    ("padded_slots", "stale-padding", "sound", "start of slots"),
    ("borrowed_strides", "stale-strides", "sound", "(1, 32), where it has (16, 1)"),
    ("forgotten_runner", "graph-destroyed", "uncapturable", "garbage-collected"),
    ("graph_per_request", "repeated-capture", "no-fault-seen", "20 graphs"),
]
NOT_COMPARED = ("forgotten_runner", "graph_per_request")
# The bundle, its run, the finding, the verdict, and the run that must not have it.
BEYOND_THE_GALLERY = [
    ("cases", 3, "varying-value", "sound", ("cases", 0)),
    ("timing_trouble", 0, "output-drift", "unsound", ("attention_decode", 2)),
    ("timing_trouble", 1, "shared-gpu", "sound", ("attention_decode", 2)),
    ("timing_trouble", 2, "throttled", "sound", ("attention_decode", 2)),
    ("unjoined", 0, "unjoined-stream", None, ("unjoined", 1)),
    ("loader_thread", 0, "unrelated-launch", "no-fault-seen", ("shared_pool", 0)),
    ("stayed_eager", 0, "stayed-eager", None, ("stayed_eager", 1)),
]
WITHOUT_A_LINE = ("empty-graph", "capture-failed", "replay-prologue", "slower-than-eager")


def coded(result, code):
    return [finding for finding in result.findings if finding.code == code]


def marked(recording, mark="fault"):
    source = next((text for text in recording.sources.values() if f"# {mark}" in text), "")
    return {number for number, text in enumerate(source.splitlines(), 1) if text.endswith(f"# {mark}")}


@pytest.mark.parametrize(("name", "code", "verdict", "words"), GALLERY)
def test_the_broken_twin_is_named_at_its_line_and_the_repaired_one_is_silent(name, code, verdict, words):
    broken, repaired = summary(name, 0), summary(name, 1)
    found = coded(broken, code)
    assert broken.verdict == verdict
    assert words in " ".join([found[0].message, found[0].fix, *found[0].evidence])
    if code not in WITHOUT_A_LINE:
        assert {finding.line for finding in found} == marked(Recording(events(name)))
        assert all(dict(finding.excerpt)[finding.line].endswith("# fault") for finding in found)
    assert (repaired.verdict, repaired.findings) == ("no-fault-seen" if name in NOT_COMPARED else "sound", [])


def test_the_dropped_merge_fools_the_fixed_input_check_and_all_three_clocks():
    broken, fixed = summary("attention_decode", 0), summary("attention_decode", 1)
    assert msgspec.structs.astuple(broken.launches) == (5, 5, 0, 1)
    assert broken.headline.startswith("Do not trust this graph: kernel merge_slices ran once during capture")
    assert {check.name: check.passed for check in broken.checks}["Fixed-input check"]
    assert not any(timing.trusted for timing in broken.timings)
    assert all(timing.trusted for timing in fixed.timings)
    false, true = ({t.method: t.median_us for t in each.timings if t.mode == "capture"} for each in (broken, fixed))
    assert set(true) == {"cupti", "event", "wall"}
    assert all(false[method] < true[method] - 10 for method in true)


def test_a_graph_that_loses_to_eager_is_noted_and_one_that_wins_is_not():
    assert [finding.code for finding in summary("tiny_dropout").findings] == ["replay-prologue", "slower-than-eager"]
    assert "faster" in summary("attention_decode", 2).headline


def test_every_replayed_kernel_knows_the_line_that_captured_it():
    recording = Recording(events("attention_decode", 1))
    replayed = recording.ops[account(recording).op_role == Role.IN_GRAPH]
    source = next(iter(recording.sources.values())).splitlines()
    lines = {shorten(recording.names[op["name"]]): source[recording.sites[op["site"]].line - 1] for op in replayed}
    assert {name: line.split()[0][:12] for name, line in lines.items()} == {
        "attend_slice": "attend_slice",
        "merge_slices": "merge(*views",
    }


def test_a_dead_pointer_in_a_script_says_where_it_was_allocated_freed_and_reused():
    (finding,), recording = summary("freed_weights").findings, Recording(events("freed_weights"))
    lines = [int(re.search(r"\.py:(\d+)", fact)[1]) for fact in finding.evidence]
    assert lines == [marked(recording, mark).pop() for mark in ("allocated", "used", "fault", "reused")]
    assert "2,001 replays" in summary("freed_weights").limits[0]


def test_a_raw_driver_script_gets_the_drivers_fix():
    dropped, dead = summary("raw_driver").findings
    assert dropped.message.startswith("Memset ran once")
    assert "as the stream of this call" in dropped.fix
    assert {dropped.line, dead.line} == marked(Recording(events("raw_driver")))


@pytest.mark.parametrize(
    ("name", "index", "notes"),
    [
        ("freed_weights", 1, set()),
        ("raw_driver", 1, set()),
        ("shared_pool", 0, {"replay-prologue"}),
        ("loader_thread", 0, {"unrelated-launch"}),
    ],
)
def test_sound_scripts_show_no_fault(name, index, notes):
    result = summary(name, index)
    assert (result.verdict, result.launches.dropped) == ("no-fault-seen", 0)
    assert {finding.code for finding in result.findings} == notes


@pytest.mark.parametrize(("name", "index"), [("cute_reduce", 1), ("shared_pool", 0)])
def test_a_recording_that_is_cut_short_or_lost_records_is_no_pass(name, index):
    whole = events(name, index)
    end = next(at for at, event in enumerate(whole) if isinstance(event, TraceEnd))
    assert {analyse(Recording(whole[:length])).verdict for length in range(1, end + 1)} == {"inconclusive"}
    assert "lost 1 record" in analyse(Recording([*whole, TraceEnd(lost=1)])).headline


def test_an_error_outranks_missing_evidence():
    assert analyse(Recording([*events("cute_reduce"), TraceEnd(lost=5)])).verdict == "unsound"


@given(st.sampled_from([name for name, *_ in GALLERY]), st.integers(0, 1), st.booleans())
def test_the_simpler_gates_never_decide(name, index, passed):
    flipped = [Gate(event.name, passed) if isinstance(event, Gate) else event for event in events(name, index)]
    assert analyse(Recording(flipped)).verdict == summary(name, index).verdict


@pytest.mark.parametrize(("name", "index", "code", "verdict", "twin"), BEYOND_THE_GALLERY)
def test_other_doubts_are_raised_and_a_sound_run_of_the_same_kind_is_silent(name, index, code, verdict, twin):
    result = summary(name, index)
    assert (result.verdict, {finding.code for finding in result.findings}) == (verdict, {code})
    if lines := marked(Recording(events(name, index))):
        assert {finding.line for finding in result.findings} - {None} <= lines
    assert not coded(summary(*twin), code)
    assert summary(*twin).verdict in ("sound", "no-fault-seen", None)


def test_every_finding_has_a_real_recording():
    covered = {row[1] for row in GALLERY} | {row[2] for row in BEYOND_THE_GALLERY}
    assert covered | {"graphs-skipped"} == set(CATALOGUE)  # test_watched_steps.py has its recording


def test_a_script_that_dies_of_its_first_read_back_is_told_of_all():
    result = summary("read_backs")
    assert result.verdict == "uncapturable"
    assert {finding.line for finding in coded(result, "host-sync")} == marked(Recording(events("read_backs")))


@pytest.mark.parametrize(
    ("index", "verdict", "words"),
    [
        (0, "sound", "replay matches eager"),  # atomics
        (1, "inconclusive", "two eager runs from the same seed differ"),
        (2, "inconclusive", "no input could be varied"),
        (4, "unsound", "the step's stays the same"),  # a cached result, with graph = "off"
        (5, "unsound", "is missing from every replay"),  # the step's own graph
    ],
)
def test_noise_missing_evidence_and_steps_that_hold_their_own_graph(index, verdict, words):
    assert summary("cases", index).verdict == verdict
    assert words in summary("cases", index).headline


def test_drift_in_the_eager_call_alone_does_not_condemn_the_graph():
    recorded = [e for e in events("timing_trouble") if not (isinstance(e, Recheck) and e.mode == "capture")]
    result = analyse(Recording(recorded))
    assert (result.verdict, [finding.code for finding in result.findings]) == ("sound", ["output-drift"])


def test_the_manual_has_every_finding():
    manual = (ROOT / "docs/findings.md").read_text()
    assert [code for code in CATALOGUE if f"| `{code}` |" not in manual] == []


@pytest.mark.parametrize("path", [path for folder in FOLDERS for path in folder.glob("*.wbz")], ids=lambda p: p.stem)
def test_recordings_name_their_gpu_and_date_and_no_path_of_their_machine(path):
    for item in bundle(path.stem):
        assert item.run.environment.gpu
        assert item.run.environment.recorded_at
        text = repr((item.run, item.log, list(item.events())))
        assert not re.search(r"(?<![\w.])/(opt|tmp|usr|root|home|work)/", text)


def test_a_prologue_names_the_line_that_draws_and_advises_eval_only_where_nothing_trains():
    (forgotten,), (training,) = (
        coded(summary(name), "replay-prologue") for name in ("forgotten_dropout", "shared_pool")
    )
    for finding in (forgotten, training):
        assert finding.evidence[0].startswith("fused_dropout_kernel_vec draws random numbers, at ")
        assert (
            finding.evidence[0].endswith(f":{finding.line}.") and "replay()" not in dict(finding.excerpt)[finding.line]
        )
    assert ("model.eval()" in forgotten.fix, "model.eval()" in training.fix) == (True, False)
