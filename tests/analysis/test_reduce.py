"""The reducer, on the collector's raw records of real programs."""

import functools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.gpu.running import ROOT, marked
from tests.gpu.test_verify import OWED
from tests.raw_records import KEPT, SCRIPTS, TWINS, VERIFIED, Locator, load, packed, reduced
from workbench.analysis.reduce import raw
from workbench.analysis.reduce.memory import Ranges
from workbench.analysis.reduce.stacks import Stacks
from workbench.analysis.summary import analyse
from workbench.analysis.words import process_names
from workbench.records.errors import WorkbenchError
from workbench.records.events import Graph, GraphUse, Process, Window
from workbench.records.tables import OpKind

NAMES = sorted(path.stem for path in (ROOT / KEPT).glob("*.xz"))


@functools.cache
def summary(name):
    return analyse(reduced(load(name)))


def alarms(found):
    return [finding for finding in found.findings if finding.severity != "note"]


@pytest.mark.parametrize(("name", "code"), TWINS.items())
def test_each_fault_is_named_at_its_line_and_its_repair_is_silent(name, code):
    (source,) = (ROOT / SCRIPTS).glob(f"{name}.*")
    found = alarms(summary(name))
    assert {(Path(finding.file).name, finding.line) for finding in found} == {(source.name, n) for n in marked(source)}
    assert code in {finding.code for finding in found}
    assert (summary(f"{name}-fixed").verdict, alarms(summary(f"{name}-fixed"))) == ("no-fault-seen", [])


@pytest.mark.parametrize("name", ["serving_threads", "shared_pool", "new_caches"])
def test_sound_programs_raise_no_alarm(name):
    assert (summary(name).verdict, alarms(summary(name))) == ("no-fault-seen", [])


def test_what_was_handled_or_is_harmless_is_a_note():
    codes = {finding.code for finding in summary("serving_threads").findings}
    assert codes == {"host-sync", "empty-graph", "unrelated-launch"}


def test_a_cache_at_its_old_address_is_sound_only_where_the_replayer_checks_it():
    def by_hand(records):
        return [
            each._replace(tail=each.tail.replace(b"_inductor", b"other")) if isinstance(each, raw.Text) else each
            for each in records
        ]

    assert {finding.code for finding in alarms(analyse(reduced(load("new_caches"), by_hand)))} == {"dead-pointer"}


def test_a_process_that_dies_of_its_capture_gets_every_read_back():
    assert summary("read_backs").verdict == "uncapturable"
    assert {finding.line for finding in alarms(summary("read_backs"))} == marked(f"{SCRIPTS}/read_backs.py")


def test_prologues_are_told_by_their_stack():
    assert (summary("shared_pool").launches.prologue, summary("freed_weights").launches.prologue) == (6, 0)


def test_child_graphs_and_bodies_belong_to_their_parent():
    recording = reduced(load("by_hand-fixed"))
    whole = recording.all(Graph)[0]
    assert sorted(node.kind for node in whole.nodes) == ["conditional", "graph", "kernel", "kernel", "kernel"]
    assert {target for _, target in whole.edges} == {1, 2, 3, 4}
    assert all(recording.is_native(node.site) for node in whole.nodes if node.kind == "kernel")
    assert np.unique(recording.ops["correlation"], return_counts=True)[1].tolist() == [3, 3, 3, 1]
    assert [use.replays for use in recording.all(GraphUse)] == [3, 1]
    assert all("cudaGraphExecUpdate" in finding.fix for finding in summary("by_hand").findings)


def test_a_dead_pointer_has_its_whole_story_long_after_the_last_window():
    (finding,) = summary("freed_weights").findings
    for mark, evidence in zip(("allocated", "used", "fault", "reused"), finding.evidence, strict=True):
        assert f"freed_weights.py:{marked(f'{SCRIPTS}/freed_weights.py', mark).pop()}" in evidence


def test_repeated_capture_gives_the_count_and_the_memory():
    assert "20 graphs" in summary("on_demand").findings[0].message
    assert "40 MiB" in summary("on_demand").findings[0].message


def test_the_stretches_of_the_programs_own_profiler_are_named_and_are_no_windows():
    recording = reduced(load("own_profile-fixed"))
    assert summary("own_profile-fixed").limits[0].count(" to ") == 2
    windows = recording.all(Window)
    assert len(windows) == 3
    assert all(any(w.start_ns <= start_ns <= w.end_ns for w in windows) for start_ns in recording.ops["start_ns"])


@given(st.sampled_from(["raw_driver", "by_hand", "serving_threads", "pinned_staging-fixed"]), st.floats(0, 1))
def test_a_process_killed_at_any_record_gets_no_fault_that_the_whole_lacks(name, share):
    cut = analyse(reduced(load(name), lambda records: records[: round(share * len(records))]))
    owed = {(finding.code, finding.line) for finding in summary(name).findings}
    assert {(finding.code, finding.line) for finding in alarms(cut)} - owed <= {("empty-graph", 28)}


@given(st.data())
def test_records_parse_the_same_however_the_file_is_cut(data):
    whole = load("raw_driver").processes[0][1]
    first, used = raw.parse(whole[: data.draw(st.integers(0, len(whole)))])
    assert b"".join(map(packed, first + raw.parse(whole[used:])[0])) == whole


def test_damaged_records_are_an_error():
    with pytest.raises(WorkbenchError, match="damaged"):
        raw.parse(raw.HEAD.pack(8, 99) + bytes(8))


@given(st.sets(st.integers(0, 30)), st.integers(0, 130), st.integers(1, 9))
def test_ranges_find_what_overlaps(starts, address, size):
    ranges = Ranges()
    for start in [*starts, 31]:
        ranges.add(4 * start, 3)
    ranges.remove(4 * 31)
    overlapping = [4 * start for start in starts if 4 * start < address + size and address < 4 * start + 3]
    assert ranges.find(address, size) == max(overlapping, default=None)


LAYER = [("torch/nn/conv.py", "forward"), ("torch/nn/functional.py", "conv")]


@pytest.mark.parametrize(
    ("stack", "line"),
    [
        ([("vision/net.py", "forward"), ("vision/net.py", "block"), *LAYER], "vision/net.py:2, in block"),
        ([("torch/nn/container.py", "forward"), *LAYER], "torch/nn/conv.py:2, in forward"),
        ([("torch/cuda/graphs.py", "replay")], ""),
    ],
)
def test_with_no_line_of_the_users_the_models_own_package_goes_before_torch(stack, line):
    stacks, words = Stacks(Locator(print, {})), []
    for at, (file, function) in enumerate(
        reversed([("tool/main.py", "main"), ("workbench/probe/x.py", "step"), *stack])
    ):
        stacks.define(raw.Text(2 * at + 1, 1, f"env/site-packages/{file}".encode()))
        stacks.define(raw.Text(2 * at + 2, 1, function.encode()))
        words += [2 * at + 1, 2, 2 * at + 2, 1]
    stacks.define(raw.PythonStack(1, b"".join(word.to_bytes(8, "little") for word in words)))
    assert stacks.installed_line(raw.Call(*[0] * 24, b"")._replace(python=1)) == line


@pytest.mark.parametrize(
    ("ranks", "names"),
    [
        ([1], "rank 1"),
        ([0, 1], "ranks 0 and 1"),
        ([6, 0, 1, 2], "ranks 0–2 and 6"),
        ([None] * 2, "processes 70 and 71"),
    ],
)
def test_processes_are_named_briefly(ranks, names):
    assert process_names([Process(at, 70 + at, rank) for at, rank in enumerate(ranks)]) == names


@pytest.mark.parametrize("name", VERIFIED)
def test_a_verified_program_is_unsound_at_its_line_and_its_repair_is_sound(name):
    found = {(finding.code, finding.line) for finding in alarms(summary(f"verified-{name}"))}
    assert found == {(OWED[name], *marked(f"tests/gpu/verified/{name}.py"))}
    assert (summary(f"verified-{name}-fixed").verdict, alarms(summary(f"verified-{name}-fixed"))) == ("sound", [])


def test_one_graph_that_was_not_compared_withholds_sound():
    def without_the_second(records):
        return [each for each in records if not (isinstance(each, raw.Note) and b'"token": 2,' in each.tail)]

    found = analyse(reduced(load("verified-decoding-fixed"), without_the_second))
    assert found.verdict == "no-fault-seen" and "only 1 of 2 graphs" in found.headline
    assert found.limits[0].startswith("Graph 2: not compared")


def test_a_launch_of_another_thread_that_straddles_the_end_of_a_capture_is_not_dropped():
    def late(records):
        begin = next(each for each in records if isinstance(each, raw.Call) and each.action == raw.Action.BEGIN_CAPTURE)
        is_moved = lambda each: isinstance(each, raw.Call) and each.thread != begin.thread  # noqa: E731
        return sorted(records, key=is_moved)

    assert alarms(analyse(reduced(load("serving_threads"), late))) == []


def test_a_copy_that_the_host_makes_while_it_waits_is_no_gpu_work():
    """JAX reads small results back that way, and CUPTI gives the whole wait as a copy from host to host."""

    def from_host_to_host(records):
        for record in records:
            if isinstance(record, raw.Operations):
                table = record.table().copy()
                table["copy_kind"][table["kind"] == raw.Action.COPY] = 9 | 2 << 8 | 1 << 16
                record = raw.Operations(table.tobytes())
            yield record

    before, after = reduced(load("verified-decoding")).ops, reduced(load("verified-decoding"), from_host_to_host).ops
    eager_copies = (before["kind"] == OpKind.COPY) & ~before["in_graph"]
    assert eager_copies.any()
    assert after["start_ns"].tolist() == before["start_ns"][~eager_copies].tolist()
