"""Every export, read back. The HTML report is opened in tests/browser."""

import csv
import io
import itertools
import json
import re
import subprocess
import sys

import pytest
from hypothesis import given
from typer.testing import CliRunner

from tests.formats.damage import mutated
from tests.formats.programs import SAMPLES, Program, counts, recording_of, summary_of
from tests.formats.test_files import drawn_or_refused
from workbench.catalogue.folders import PRODUCT
from workbench.cli.main import app
from workbench.formats.exports.chrome import write_chrome
from workbench.formats.importing import read_file
from workbench.records.errors import BadInput
from workbench.records.events import Agreement, Difference, Environment, Intent, Problem, Samples, Source
from workbench.views.subject import Subject

DROPPED = SAMPLES / "cute_dropped.json.gz"
RECORDED = sorted([*PRODUCT.glob("tests/recordings/*.wbz"), *PRODUCT.glob("experiments/demos/*.wbz")])
TRACES = {
    **{path.name: path for path in sorted(SAMPLES.glob("*.gz"))},
    "graph level": Program("( n K ) C F F C G G").nsight(level="graph"),
    "two processes": Program("( n").do("K K K", pid=9, tid=9, device=1).do("u ) G").nsight(),
    "another GPU": Program("( n").do("K", tid=8, device=1).do(") G").chrome(),
    "no capture": Program("u C F G").chrome(old=True),
}


def workbench(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def rows_of(data):
    return list(csv.DictReader(io.StringIO(data.decode(), newline="")))


def solved(solution="mine", errors=(), median_us=4.0):
    """A step with no graph, compared with its reference and timed."""
    return [
        Problem("add", solution, {"uuid": "w", "axes": {"n": 2}, "inputs": {}}),
        Intent("experiment", "off"),
        Agreement("reference", 9, [Difference("output", "float32", list(errors))]),
        Samples("eager", "wall", [median_us] * 9),
    ]


@pytest.mark.parametrize("source", TRACES.values(), ids=TRACES)
def test_a_chrome_export_imports_again_with_the_same_counts_and_findings(lab, source):
    (run,) = lab.exchange.import_file(source)

    again = summary_of(lab.exchange.export([run.id], "chrome"))

    assert (counts(again), again.verdict) == (counts(run.summary), run.summary.verdict)
    assert [finding.message for finding in again.findings] == [finding.message for finding in run.summary.findings]


@pytest.mark.parametrize("bundle", RECORDED, ids=lambda path: path.stem)
def test_our_own_runs_keep_their_counts_and_lines_through_a_chrome_export(lab, bundle):
    def dropped_lines(summary):
        return {(finding.file, finding.line) for finding in summary.findings if finding.code == "dropped-launch"}

    for run in lab.exchange.import_file(bundle)[:3]:
        if not len(lab.runs.recording(run.id).calls):
            with pytest.raises(BadInput, match="no timeline"):
                lab.exchange.export([run.id], "chrome")
            continue
        again = summary_of(lab.exchange.export([run.id], "chrome"))
        assert (counts(again), dropped_lines(again)) == (counts(run.summary), dropped_lines(run.summary))
        assert again.verdict != "no-fault-seen" or run.summary.verdict in ("sound", "no-fault-seen")


def test_a_chrome_export_marks_findings_and_has_no_slices_that_perfetto_would_drop(lab):
    program = Program("( n K ) G")
    program.ops[-1]["ts"] = program.ops[-2]["ts"] + 0.5  # two branches of the graph at once
    (run,) = lab.exchange.import_file(program.chrome())

    events = json.loads(lab.exchange.export([run.id], "chrome"))["traceEvents"]

    (marker,) = (event for event in events if event["ph"] == "i")
    (dropped,) = (event for event in events if event.get("cat") == "kernel" and event["args"]["role"] == "dropped")
    assert (marker["name"], marker["ts"]) == ("dropped-launch", dropped["ts"])
    slices = sorted((e["pid"], e["tid"], e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X")
    assert all(a[:2] != b[:2] or a[3] <= b[2] for a, b in itertools.pairwise(slices))
    assert {each[:2] for each in slices} <= {(e["pid"], e["tid"]) for e in events if e["name"] == "thread_name"}


def _exported_document():
    data = Program("( n K ) C F F C G").chrome()
    return json.loads(write_chrome(Subject(read_file(data, "trace")[0].run, recording_of(data))))


@given(mutated(_exported_document()))
def test_a_chrome_export_with_wrong_values(document):
    assert drawn_or_refused(json.dumps(document).encode())


def test_csv_has_a_row_for_each_run_finding_time_and_operation(lab, make_run):
    (traced,), timed = lab.exchange.import_file(DROPPED), lab.runs.add(make_run(), solved())

    rows = rows_of(lab.exchange.export([traced.id, timed.id], "csv"))

    kinds = ["run", "finding", *["operation"] * 10, "run", "timing"]
    assert [row["record"] for row in rows] == kinds
    assert (rows[0]["verdict"], rows[0]["dropped"], rows[1]["name"]) == ("unsound", "1", "dropped-launch")
    assert [(row["name"], row["run"]) for row in rows if row["role"] == "dropped"] == [("add_rows", traced.id)]
    assert (rows[-1]["method"], rows[-1]["median_us"], rows[-1]["trusted"]) == ("wall", "4.0", "true")


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", " =a", "\t=a", '=a,"b"\r\n=c'])
def test_a_name_is_never_a_formula_in_csv(lab, name):
    (run,) = lab.exchange.import_file(Program().call("cudaLaunchKernel", [{"name": name}]).chrome(), name)

    _, operation = rows_of(lab.exchange.export([run.id], "csv"))

    assert (operation["name"], operation["experiment"]) == ("'" + re.sub(r"\s+", " ", name),) * 2


HOSTILE = "\x1b[31m\x00\x07\x85\r\n\ufffe\u202e" + "😀" * 40


def hostile_run(lab, make_run, repeats=1):
    """Every text that a file can bring, with what a terminal, XML or UTF-16 takes badly."""
    program = Program("( n").call("cudaLaunchKernel", [{"name": HOSTILE}]).do(")")
    (item,) = read_file(program.call("cudaGraphLaunch", [{"name": "a" + HOSTILE}]).chrome(), "trace")
    events = [
        *item.events(),
        Source(HOSTILE, HOSTILE),
        Environment(HOSTILE),
        Samples(HOSTILE, HOSTILE * repeats, [1.0]),
    ]
    return lab.runs.add(make_run(name=HOSTILE, label=HOSTILE, notes=HOSTILE, command=(HOSTILE,)), events, HOSTILE)


def test_no_text_aborts_an_export_or_reaches_it_as_a_control_character(lab, make_run):
    run = hostile_run(lab, make_run, repeats=1500)
    command = [sys.executable, "-m", "workbench", "export", run.id, "-f", "html", "-o", "-"]  # an abort ends a process

    report = subprocess.run(command, capture_output=True, check=True).stdout.decode()

    cells = "".join(cell for row in rows_of(lab.exchange.export([run.id], "csv")) for cell in row.values())
    assert "[31m" in cells and cells.isprintable()
    assert "[31m" in report.partition("<svg")[2].partition("</svg>")[0]
    assert not re.search("[\x00-\x08\x0b-\x1f\x85\ufffe\u202e]", report)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444], ids=oct)
def test_an_export_over_a_file_keeps_its_mode(lab, tmp_path, mode):
    (run,), old, link = lab.exchange.import_file(DROPPED), tmp_path / "old.csv", tmp_path / "link.csv"
    link.symlink_to(old)
    for command in (("export", run.id), ("demo", "export", "dropped-launch")):
        old.unlink(missing_ok=True)
        old.touch()
        old.chmod(mode)
        workbench(*command, "-o", link)
        assert (old.stat().st_mode & 0o777, old.stat().st_size > 0, link.is_symlink()) == (mode, True, True)


def evaluations(lab, *runs):
    return [
        json.loads(line)["evaluation"]
        for line in lab.exchange.export([run.id for run in runs], "flashinfer").splitlines()
    ]


def test_flashinfer_passes_only_a_run_whose_outputs_were_compared_and_right(lab, make_run):
    right, wrong = (lab.runs.add(make_run(), solved(errors=errors)) for errors in ((), [0.9] * 9))
    (dropped,), (unchecked,) = (
        lab.exchange.import_file(DROPPED),
        lab.exchange.import_file(SAMPLES / "cute_fixed.json.gz"),
    )
    late = lab.runs.add(make_run(status="failed", error="It ran past its time limit of 1 s."), solved())

    found = evaluations(lab, right, wrong, dropped, unchecked, late)

    assert [(each["status"], each["correctness"] is None, each["performance"]) for each in found] == [
        ("PASSED", False, {"latency_ms": 0.004}),
        ("INCORRECT_NUMERICAL", False, None),
        ("INCORRECT_NUMERICAL", False, None),
        ("RUNTIME_ERROR", True, None),
        ("TIMEOUT", True, None),
    ]
    extra = found[2]["correctness"]["extra"]
    assert (extra["verdict"], extra["findings"][0]["code"]) == ("unsound", "dropped-launch")
    assert "workbench verdict: no-fault-seen" in found[3]["log"]


def test_flashinfer_has_a_speed_up_when_the_reference_was_timed_too(lab, make_run):
    runs = lab.runs.add(make_run(), solved()), lab.runs.add(make_run(), solved("reference", median_us=10.0))

    expected = {"latency_ms": 0.004, "reference_latency_ms": 0.01, "speedup_factor": 2.5}
    assert evaluations(lab, *runs)[0]["performance"] == expected


def test_a_bundle_of_two_runs_goes_from_one_store_to_another_by_command(lab, tmp_path, monkeypatch):
    runs = [json.loads(workbench("import", "--json", path).stdout) for path in (DROPPED, SAMPLES / "own_fills.json.gz")]

    written = workbench("export", *(run["id"][:6] for run in runs), "--format", "Bundle", "-o", tmp_path / "é b.zip")
    monkeypatch.setenv("WORKBENCH_STORE", str(tmp_path / "other.db"))
    results = [workbench("import", tmp_path / "é b.zip", "--json") for _ in range(2)]

    assert "source code" in written.stderr
    assert [(result.exit_code, json.loads(result.stdout)) for result in results] == [(0, runs)] * 2
    assert len(json.loads(workbench("list", "--json").stdout)) == 2


def test_the_format_follows_the_suffix_and_a_dash_is_standard_output(lab, tmp_path):
    (run,) = lab.exchange.import_file(DROPPED)

    workbench("export", run.id, "-o", tmp_path / "run.CSV")

    assert (tmp_path / "run.CSV").read_bytes() == workbench("export", run.id, "-f", "csv", "-o", "-").stdout_bytes


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("import missing.json", "no such file"),
        ("import .", "holds no trace"),
        ("export {id} -f pdf -o out", "one of html, bundle"),
        ("export {id} -o out.txt", "Give --format"),
        ("export nobody -f csv -o out", "no run 'nobody'"),
        ("export {id} -f csv -o missing/out", "cannot be written"),
        ("export {id} {other} -f chrome -o out", "holds one run"),
        ("export {other} -f chrome -o out", "no timeline"),
    ],
)
def test_a_bad_command_exits_2_and_writes_nothing(lab, make_run, tmp_path, monkeypatch, arguments, cause):
    ids = {"id": lab.exchange.import_file(DROPPED)[0].id, "other": lab.runs.add(make_run(), solved()).id}
    (folder := tmp_path / "empty").mkdir()
    monkeypatch.chdir(folder)

    result = workbench(*arguments.format(**ids).split())

    assert (result.exit_code, cause in result.stderr, list(folder.iterdir())) == (2, True, [])


def test_a_null_gpu_name_is_no_name(lab):
    trace = json.loads(Program("K").chrome()) | {"deviceProperties": [{"id": 0, "name": None}]}
    (run,) = lab.exchange.import_file(json.dumps(trace).encode())
    assert run.environment.gpu is None and rows_of(lab.exchange.export([run.id], "csv"))[0]["gpu"] == ""
