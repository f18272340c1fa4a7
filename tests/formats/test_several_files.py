"""Several traces as one run, and what a trace says of operators, modules and lines."""

import gzip
import io
import json
import zipfile

import pytest

from tests.formats.programs import Program, counts
from workbench.analysis.summary import analyse
from workbench.formats.importing import File, read_files
from workbench.records.errors import BadInput
from workbench.records.recording import Recording


def saved(program, *, rank=None, pid=7, later_us=0, base_ns=0, extra=(), kernels=()):
    """`kernels` are what ROCm's profiler adds to each launch in turn."""
    document = program.document() | {"baseTimeNanoseconds": base_ns}
    document["traceEvents"] += extra
    names = iter(kernels)
    for event in document["traceEvents"]:
        event["ts"] += later_us
        event["pid"] = pid if event["pid"] == 7 else event["pid"]
        if event["name"] == "cudaLaunchKernel" and kernels:
            event["args"]["kernel"] = next(names)
    return json.dumps(document | ({} if rank is None else {"distributedInfo": {"rank": rank}})).encode()


def run_of(*datas, step=""):
    (item,) = read_files([File(data, f"{index}.json") for index, data in enumerate(datas)], step)
    return item


def read(*datas, step=""):
    recording = Recording(run_of(*datas, step=step).events())
    return recording, analyse(recording)


def column(recording, name, graphed=None):
    ops = recording.ops if graphed is None else recording.ops[-graphed:]
    if name == "line":
        return [recording.sites[site].line if site else None for site in ops["site"]]
    return [recording.names[index] for index in ops[name]]


def span(category, name, ts, dur, tid=7, **args):
    return {"ph": "X", "cat": category, "name": name, "pid": 7, "tid": tid, "ts": ts, "dur": dur, "args": args}


def reducing():
    program = Program()
    for _ in range(4):
        program.do("K").call("cudaLaunchKernel", [{"name": "ncclDevKernel_AllReduce"}]).do("S")
    return program


def test_ranks_are_processes_in_the_order_of_their_ranks_whatever_the_files():
    files = [saved(Program("( n ) G" if rank else "( n K ) G"), rank=rank) for rank in (2, 0, 1)]

    recording, summary = read(*files)

    assert [(each.rank, each.pid) for each in summary.processes] == [(0, 7), (1, 7), (2, 7)]
    assert (counts(summary), set(recording.ops["process"])) == ((3, 6, 0, 1), {0, 1, 2})
    assert run_of(*files).run.id == run_of(*files[::-1]).run.id


@pytest.mark.parametrize(("later_us", "base_ns", "moved"), [(-5000, 5_000_000, False), (3000, 0, True)])
def test_ranks_lie_on_one_clock(later_us, base_ns, moved):
    recording, summary = read(saved(reducing(), rank=0), saved(reducing(), rank=1, later_us=later_us, base_ns=base_ns))

    first, second = (recording.ops["end_ns"][recording.ops["process"] == process].tolist() for process in (0, 1))
    assert first == second
    assert ("clock of rank 1 was moved by -3,000 µs" in " ".join(summary.limits)) == moved


def capture_of(warm_up=False):
    program, extra = Program(), []
    for captured in [False] * warm_up + [True]:
        program.do("(" * captured)
        for line, (operator, kernel) in enumerate({"aten::mul": "first", "aten::sum": "second"}.items(), 1):
            with program.inside(f"net.py({line}): part", python=True):
                program.call("cudaLaunchKernel", [] if captured else [{"name": kernel}])
            extra.append(span("cpu_op", operator, program.calls[-1]["ts"] - 0.5, 6))
    return program.do(")").call("cudaGraphInstantiate"), extra


@pytest.mark.parametrize("pid", [7, 8])
@pytest.mark.parametrize(("warm_up", "kernels"), [(False, ["first", "second"]), (True, ())], ids=["ROCm", "CUDA"])
def test_a_replays_file_is_joined_to_its_captures_by_the_kernels(warm_up, kernels, pid):
    program, extra = capture_of(warm_up)

    recording, summary = read(
        saved(Program("G G"), pid=pid, later_us=9000), saved(program, extra=extra, kernels=kernels)
    )

    assert (summary.verdict, counts(summary), len(summary.processes)) == ("no-fault-seen", (2, 4, 0, 0), 1)
    assert column(recording, "operator", 4) == ["aten::mul", "aten::sum"] * 2
    assert column(recording, "line", 4) == [1, 2, 1, 2]


@pytest.mark.parametrize("kernels", [["first", "other"], ()], ids=["other kernels", "only as many"])
def test_without_that_evidence_there_is_no_verdict(kernels):
    program, extra = capture_of()

    recording, summary = read(saved(program, extra=extra, kernels=kernels), saved(Program("G"), later_us=9000))

    assert summary.verdict == "inconclusive" and "match no capture" in summary.headline
    assert column(recording, "operator") == ["", ""]


def test_a_captured_copy_that_leaves_no_record_does_not_prevent_the_join():
    program = Program("( n").call("cudaMemcpyAsync").do("n )").call("cudaGraphInstantiate")

    _, summary = read(saved(program, kernels=["first", "second"]), saved(Program("G"), later_us=9000))

    assert summary.verdict == "no-fault-seen"


def test_another_ranks_capture_is_not_this_ranks():
    program, extra = capture_of()
    capture = saved(program, rank=0, extra=extra, kernels=["first", "second"])

    assert read(capture, saved(Program("G"), rank=1, later_us=9000))[1].verdict == "inconclusive"


def test_backward_takes_the_line_and_the_module_of_its_forward_operator():
    def operator(name, ts, tid=7, sequence=5):
        return span("cpu_op", name, ts, 8, tid, **{"Sequence number": sequence, "Fwd thread id": int(tid != 7)})

    program = Program("K K").do("K K", tid=8)  # at 100, 110, 120 and 130
    extra = [
        span("python_function", "train.py(9): step", 90, 60),
        span("python_function", "nn.Module: Net_0", 95, 24),
        span("python_function", "nn.Module: Linear_3", 108, 10),
        span("python_function", "net.py(4): forward", 108.5, 9),
        operator("aten::to", 99),
        operator("aten::linear", 109) | {"args": {"Sequence number": 5, "Input Dims": [[8, 64], [], [32]]}},
        span("cpu_op", "aten::addmm", 109.5, 6),
        operator("autograd::engine::evaluate_function: AddmmBackward0", 119, 8),
        span("cpu_op", "aten::mm", 119.5, 6, 8),
        span("cpu_op", "autograd::engine::evaluate_function: torch::autograd::AccumulateGrad", 129, 8, 8),
    ]

    recording, _ = read(saved(program, extra=extra))

    assert column(recording, "operator") == [
        "aten::to",
        "aten::linear",
        "AddmmBackward0",
        "torch::autograd::AccumulateGrad",
    ]
    assert column(recording, "line") == [9, 4, 4, 9]
    assert column(recording, "module") == ["Net_0", "Net_0/Linear_3", "Net_0/Linear_3", ""]
    assert recording.names[recording.calls["shapes"][1]] == "8×64, 32"


def test_a_folder_or_a_zip_gives_the_same_run_and_says_what_it_left_out(tmp_path):
    first, second = (saved(reducing(), rank=rank) for rank in (0, 1))
    files = {"0.json": first, "0.json.gz": gzip.compress(first), "more/1.json": second, ".DS_Store": b"\0"}
    files |= {"notes.txt": b"two ranks", "details.json": b'[{"size": 8}]'}
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(data)
            archive.writestr(name, data)

    for (item,) in (read_files([File(source, "job")]) for source in (tmp_path, zipped.getvalue())):
        assert (item.run.id, item.run.name) == (run_of(first, second).run.id, "job")
        assert "Left out details.json" in item.log and "Left out notes.txt" in item.log


@pytest.mark.parametrize(("data", "said"), [(b"", "is empty"), (saved(reducing())[:-40], "cut short")])
def test_a_rank_whose_file_is_damaged_is_not_passed_over(tmp_path, data, said):
    (tmp_path / "0.json").write_bytes(saved(reducing()))
    (tmp_path / "1.json").write_bytes(data)

    with pytest.raises(BadInput, match=f"job/1.json: it.*{said}"):
        read_files([File(tmp_path, "job")])


def test_the_step_can_be_named_and_a_wrong_name_gets_the_right_ones():
    program = Program()
    for _ in range(3):
        with program.inside("forward"):
            program.do("K")
        program.do("M K S")

    steps = read(saved(program), step="forward")[1].steps

    assert (steps.count, steps.busy_us, steps.found_by) == (3, 1, "forward")
    with pytest.raises(BadInput, match=r"No range named 'fwd'.*There are forward"):
        read(saved(program), step="fwd")
