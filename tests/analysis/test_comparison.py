"""Comparison, the breakdown and the CLI's gate, on the recorded attention runs: dropped, fixed, and in Triton."""

import dataclasses
import json

import msgspec
import pytest
from typer.testing import CliRunner

from tests.formats.programs import SAMPLES
from tests.recorded import bundle, events, summary
from workbench.analysis.breakdown import breakdown
from workbench.analysis.findings.timing import graph_against_eager
from workbench.analysis.timings import find, median_us
from workbench.cli.main import app
from workbench.records.events import Samples, Source
from workbench.records.recording import Recording

DROPPED, CUTE, TRITON = (item.run.id for item in bundle("attention_decode"))


def test_an_unsound_run_enters_no_ratio(lab):
    comparison = lab.runs.compare([CUTE, DROPPED, TRITON])
    dropped = [reading for reading in comparison.readings if reading.run == DROPPED]
    assert dropped
    assert not any(reading.speedup or reading.against_baseline for reading in dropped)
    assert any(DROPPED in warning for warning in comparison.warnings)
    assert comparison.settings == {"reduce": ["cute-stream", "cute-no-stream", "triton"]}
    changed = {change.name: change.per_call for change in comparison.kernels if change.differs}
    assert changed == {"merge_slices": [1, 0, 0], "merge_in_triton": [0, 0, 1]}


@pytest.mark.parametrize(
    ("baseline", "candidate", "limit", "code"),
    [
        (TRITON, CUTE, "5%", 1),
        (TRITON, CUTE, "900%", 0),
        (CUTE, TRITON, "5", 0),
        (CUTE, DROPPED, "5%", 1),
        (CUTE, TRITON, "0.05", 2),
    ],
)
def test_the_gate_fails_a_slower_or_untrusted_run(store_path, baseline, candidate, limit, code):
    done = CliRunner().invoke(app, ["compare", baseline, candidate, "--fail-if-slower", limit, "--json"])
    assert done.exit_code == code
    assert bool(json.loads(done.stdout).get("failures")) == (code == 1)


@pytest.mark.parametrize("order", [1, -1])
def test_a_replay_meets_a_whole_call_only_with_its_copies(lab, order):
    ids = [bundle("tiny_dropout")[0].run.id, bundle("graph_modes")[1].run.id]
    whole_us = [
        median_us(lab.runs.recording(ids[0]), "capture", "wall", "with-copies"),
        median_us(lab.runs.recording(ids[1]), "regions", "wall"),
    ][::order]
    rows = lab.runs.compare(ids[::order]).readings
    own = {row.timing.method: row for row in rows if row.run == ids[::order][1] and row.timing.mode != "eager"}
    assert own["wall"].ratio_has_copies
    assert own["wall"].against_baseline.value == pytest.approx(whole_us[1] / whole_us[0])
    assert own["cupti"].against_baseline is None


def test_capture_off_against_on_agrees_with_the_verdict(lab):
    run = bundle("tiny_dropout")[0].run
    off = dataclasses.replace(run, id="off", config=run.config.model_copy(update={"graph": "off"}))
    lab.runs.add(off, [e for e in events("tiny_dropout") if not isinstance(e, Samples) or e.mode == "eager"])
    rows = {r.timing.method: r for r in lab.runs.compare(["off", run.id]).readings if r.timing.mode == "capture"}
    assert rows["wall"].against_baseline.value == pytest.approx(
        graph_against_eager(lab.runs.recording(run.id))[2].value
    )
    assert rows["cupti"].against_baseline and not rows["cupti"].ratio_has_copies


def test_the_gate_says_when_it_cannot_tell(lab):
    def slower(event):
        timed = isinstance(event, Samples) and event.method == "wall"
        return msgspec.structs.replace(event, values_us=[us * 1.06 for us in event.values_us]) if timed else event

    run = dataclasses.replace(bundle("tiny_dropout")[0].run, id="slower")
    lab.runs.add(run, map(slower, events("tiny_dropout")))
    done = CliRunner().invoke(app, ["compare", bundle("tiny_dropout")[0].run.id, "slower", "--fail-if-slower", "5%"])
    assert done.exit_code == 3
    assert "Cannot tell: slower read 6.0% slower by wall" in done.stderr and "five runs" in done.stderr


def test_another_cache_policy_or_source_gets_a_warning(lab):
    run = bundle("attention_decode")[1].run
    edited = [Source(e.path, e.text + "\n") if isinstance(e, Source) else e for e in events("attention_decode", 1)]
    lab.runs.add(dataclasses.replace(run, id="edited", config=run.config.model_copy(update={"cache": "cold"})), edited)
    warnings = " ".join(lab.runs.compare([CUTE, "edited"]).warnings)
    assert "cache policy differs: warm and cold" in warnings
    assert "source of kernels/attention_decode changed" in warnings


def test_repeats_in_the_store_replace_the_allowance_for_any_machine(lab):
    def width():
        reading = next(r for r in lab.runs.compare(["copy0", "copy1"]).readings[::-1] if r.timing.method == "wall")
        return reading.against_baseline.high / reading.against_baseline.low

    widths = []
    for number in range(5):
        lab.runs.add(
            dataclasses.replace(bundle("attention_decode")[2].run, id=f"copy{number}"), events("attention_decode", 2)
        )
        widths += [width()] if number else []
    assert widths[0] == widths[2] > widths[3]


@pytest.mark.parametrize(("name", "index"), [("attention_decode", 1), ("tiny_dropout", 0)])
def test_the_shares_of_a_call_add_up_to_its_wall_clock(name, index):
    recording = Recording(events(name, index))
    eager, graph = breakdown(recording, summary(name, index)).modes
    assert sum(eager.shares_us.values()) == pytest.approx(median_us(recording, "eager", "wall"))
    assert sum(graph.shares_us.values()) == pytest.approx(median_us(recording, "capture", "wall", "with-copies"))
    assert eager.shares_us["kernels"] == pytest.approx(graph.shares_us["kernels"], rel=0.25)
    assert (graph.shares_us["prologue"] > graph.shares_us["kernels"]) == (name == "tiny_dropout")


def test_only_a_sound_graph_that_wins_pays_for_its_capture():
    dropped, fixed, loser = (
        breakdown(Recording(events(*which)), summary(*which))
        for which in (("attention_decode", 0), ("attention_decode", 1), ("tiny_dropout", 0))
    )
    assert (dropped.break_even_replays, dropped.modes[1].gb_per_s, loser.break_even_replays) == (None, None, None)
    assert fixed.break_even_replays > 0
    graph = fixed.modes[1]
    assert graph.gb_per_s == pytest.approx(2 * 16 * 96 * 32 * 128 * 2 / graph.cupti_us["busy union"] / 1000)


@pytest.mark.parametrize("name", ["crossover", "decode_step", "graph_modes", "linear"])
def test_every_recorded_call_was_busy_for_part_of_its_span(name):
    for recording in (Recording(item.events()) for item in bundle(name)):
        for busy in (samples for samples in recording.all(Samples) if samples.part == "busy"):
            spans_us = find(recording, busy.mode, "cupti").values_us
            assert all(0 < us <= span_us + 1e-3 for us, span_us in zip(busy.values_us, spans_us, strict=True))


def test_two_traces_are_compared_by_the_kernels_of_a_replay(lab):
    names = "cute_fixed", "cute_dropped", "dropout_prologue"
    ids = [lab.exchange.import_file(SAMPLES / f"{name}.json.gz")[0].id for name in names]
    assert [change.per_call for change in lab.runs.compare(ids[:2]).kernels] == [[1, 0], [1, 1]]
    fills = [change for change in lab.runs.compare(ids[2:]).kernels if "Fill" in change.name]
    assert [change.per_call for change in fills] == [[2]]
