"""What the importers make of a profiler's evidence."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.programs import SAMPLES, Program, counts, recording_of, summary_of
from workbench.analysis.nesting import innermost
from workbench.records.tables import RANGES

SAVERS = {"chrome": Program.chrome, "old chrome": lambda program: program.chrome(old=True), "nsight": Program.nsight}
every_profiler = pytest.mark.parametrize("save", SAVERS.values(), ids=SAVERS)


def limits(summary):
    return " ".join(summary.limits)


@pytest.mark.parametrize(
    ("name", "verdict", "launches", "codes"),
    [
        ("cute_dropped", "unsound", (5, 5, 0, 1), ["dropped-launch"]),
        ("cute_fixed", "no-fault-seen", (5, 10, 0, 0), []),
        ("dropout_prologue", "no-fault-seen", (5, 10, 10, 0), ["replay-prologue"]),
        ("own_fills", "no-fault-seen", (5, 15, 0, 0), []),
    ],
)
def test_real_traces(lab, name, verdict, launches, codes):
    (run,) = lab.exchange.import_file(SAMPLES / f"{name}.json.gz")

    assert (run.summary.verdict, counts(run.summary)) == (verdict, launches)
    assert [finding.code for finding in run.summary.findings] == codes
    assert (run.name, run.environment.gpu) == (f"{name}.json.gz", "NVIDIA H200")
    assert run.environment.recorded_at.startswith("2026-")


@every_profiler
@pytest.mark.parametrize(
    ("replay", "prologue"),
    [
        pytest.param("C F G", 1, id="torch 1.12"),
        pytest.param("C C F F G V", 2, id="torch 2.0"),
        pytest.param("C F F C G", 2, id="torch 2.11"),
        pytest.param("C F F C C F F C G", 4, id="two generators"),
        pytest.param("F F G", 2, id="torch 2.12"),
        pytest.param("F G V", 1, id="old, with no stream queries"),
        pytest.param("C G", 0, id="no random numbers"),
        pytest.param("F F C G", 0, id="the user's fills"),
        pytest.param("C F C G", 0, id="the user's query and fill"),
        pytest.param("F G", 0, id="the user's fill on 2.12"),
        pytest.param("F F C F F C G", 2, id="the user's fills and a prologue"),
        pytest.param("W W G", 0, id="wide fills"),
        pytest.param("C F F M C G", 0, id="a copy in between"),
    ],
)
def test_the_prologue_is_told_from_the_users_fills(save, replay, prologue):
    assert counts(summary_of(save(Program("C F F ( n n ) " + replay * 3)))) == (3, 6, 3 * prologue, 0)


@every_profiler
def test_another_threads_calls_do_not_hide_a_prologue(save):
    assert summary_of(save(Program("C F").do("K F", tid=8).do("F C G"))).launches.prologue == 2


@pytest.mark.parametrize("save", [Program.chrome, Program.nsight])
def test_a_prologue_that_rests_on_position_says_so_and_a_range_overrules_it(save):
    program = Program("F F")
    with program.inside("replay"):
        program.do("G")

    assert summary_of(save(program)).launches.prologue == 0
    assert "position alone" in limits(summary_of(save(Program("F F G"))))


def test_python_stacks_settle_the_prologue_and_name_the_users_function():
    program = Program()
    with program.inside("train.py(30): <module>", python=True):
        with program.inside("model/net.py(12): forward", python=True):
            program.do("( n")
            with program.inside("torch/nn/functional.py(99): relu", python=True):
                program.do("K")
            program.do(")")
        for before, within in (("F F", "G"), ("F", "F G")):
            program.do(before)
            with program.inside("<built-in method replay of CUDAGraph object at 0x7f00>", python=True):
                program.do(within)

    summary = summary_of(program.chrome())

    assert counts(summary) == (2, 4, 1, 1)
    assert [(finding.file, finding.line) for finding in summary.findings] == [("model/net.py", 12), ("train.py", 30)]
    assert "position alone" not in limits(summary)


@given(st.lists(st.booleans(), min_size=1, max_size=40))
def test_the_innermost_frame_is_the_top_of_the_stack(pushes):
    spans, stack, tops = np.zeros(sum(pushes), RANGES), [], []
    unused = list(range(len(spans)))
    for time, push in enumerate([*pushes, *[False] * len(pushes)]):
        if push:
            stack.append(unused.pop())
            spans["start_ns"][stack[-1]] = time
        elif stack:
            spans["end_ns"][stack.pop()] = time
        tops.append(stack[-1] if stack else -1)

    assert innermost(spans, np.zeros(len(tops), int), np.arange(len(tops))).tolist() == tops


@every_profiler
@pytest.mark.parametrize(
    ("letters", "verdict", "launches", "said"),
    [
        ("K ( n n ) G K", "no-fault-seen", (1, 2, 0, 0), "no Python stacks"),
        ("( n K M n ) G", "unsound", (1, 2, 0, 2), ""),
        ("( n u n ) G", "unsound", (1, 2, 0, 1), ""),
        ("u ( n n ) u G", "no-fault-seen", (1, 2, 0, 0), "missing for 2 GPU operations"),
        ("K G G", "inconclusive", (2, 4, 0, None), "To record a trace that gets a verdict"),
        ("G ( n n ) G", "inconclusive", (2, 4, 0, 0), "captured before the trace began"),
        ("n ) ( n n ) G", "inconclusive", (1, 2, 0, 0), "captured before the trace began"),
        ("K ( n", "inconclusive", (0, 0, 0, 0), "did not end"),
        ("K ( n )", "inconclusive", (0, 0, 0, 0), "may have failed"),
        ("K M S", "inconclusive", (0, 0, 0, None), "no capture and no replay"),
    ],
)
def test_verdicts_and_what_a_trace_cannot_show(save, letters, verdict, launches, said):
    summary = summary_of(save(Program(letters)))

    assert (summary.verdict, counts(summary)) == (verdict, launches)
    assert said in limits(summary)


@every_profiler
def test_replays_with_no_gpu_records_are_not_counted_as_empty(save):
    blind, empty = (summary_of(save(Program(f"K ( {body} )").call("cudaGraphLaunch"))) for body in ("n", ""))

    assert (blind.verdict, blind.launches.in_graph) == ("inconclusive", None)
    assert (empty.findings[0].code, empty.launches.in_graph) == ("empty-graph", 0)


@every_profiler
def test_a_driver_call_inside_a_runtime_call_counts_once(save):
    program = Program("( n ) G")
    program.calls.append(program.calls[-1] | {"name": "cuGraphLaunch", "ts": program.calls[-1]["ts"] + 1})

    assert counts(summary_of(save(program))) == (1, 2, 0, 0)


def test_calls_that_kineto_cannot_name_are_known_by_their_id_or_their_work():
    program = Program().call("INVALID", cbid=315).call("INVALID", [{"name": "late"}], cbid=9999).do("n")

    assert counts(summary_of(program.call("INVALID", cbid=319).do("G").chrome())) == (1, 2, 0, 1)


@every_profiler
def test_another_threads_work_is_dropped_only_on_the_graphs_gpu(save):
    same, other = (summary_of(save(Program("( n").do("K", tid=8, device=device).do(") G"))) for device in (0, 1))

    assert (same.verdict, other.verdict, other.launches.dropped) == ("unsound", "no-fault-seen", 0)


def test_processes_with_the_same_correlation_ids_are_kept_apart():
    program = Program("( n").do("K K K", pid=9, tid=9).do("n ) G")

    assert counts(summary_of(program.nsight())) == (1, 2, 0, 0)
    assert "merges several processes" in limits(summary_of(program.chrome()))


def test_nsight_at_graph_level_cannot_count_inside_a_replay():
    summary = summary_of(Program("( n K ) C F F C G G").nsight(level="graph"))

    assert (summary.verdict, counts(summary)) == ("unsound", (2, None, 2, 1))
    assert "--cuda-graph-trace=node" in limits(summary)


@pytest.mark.parametrize(
    ("data", "verdict"),
    [
        (Program("( n ) G").do("G", graph=2).nsight(), "inconclusive"),
        (Program("( n ) G").nsight(diagnostics=["CUPTI dropped 12 records."]), "inconclusive"),
        (Program("( n ) G").nsight(diagnostics=["No NVTX events collected."]), "no-fault-seen"),
        (Program("K ( n").call("cudaStreamEndCapture", result=901).nsight(), "uncapturable"),
    ],
    ids=["more graphs than captures", "lost records", "a harmless warning", "a failed capture"],
)
def test_what_only_nsight_records(data, verdict):
    assert summary_of(data).verdict == verdict


def test_times_from_1970_keep_every_microsecond():
    calls = recording_of(Program("K K").chrome(old=True)).calls

    assert calls["start_ns"].tolist() == [1_623_142_623_636_418_000, 1_623_142_623_636_428_000]


def test_a_trace_from_the_installed_torch_with_no_gpu(tmp_path):
    import torch

    activities = [torch.profiler.ProfilerActivity.CPU]
    with (
        torch.profiler.profile(activities=activities, with_stack=True) as profile,
        torch.profiler.record_function("step"),
    ):
        torch.ones(4).relu()
    profile.export_chrome_trace(str(tmp_path / "cpu.json"))

    recording, summary = recording_of(tmp_path / "cpu.json"), summary_of(tmp_path / "cpu.json")

    assert [recording.names[name] for name in recording.ranges["name"]] == ["step"]
    assert (summary.verdict, "no GPU records" in limits(summary)) == ("inconclusive", True)


def test_a_bare_list_of_events_is_a_trace():
    assert counts(summary_of(json.dumps(Program("( n ) G").document()["traceEvents"]).encode())) == (1, 2, 0, 0)
