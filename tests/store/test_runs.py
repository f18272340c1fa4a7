import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from workbench.analysis import summary as analyser
from workbench.lab import Lab
from workbench.records.config import Config
from workbench.records.errors import BadInput, Conflict, ReadOnly
from workbench.records.events import Environment, Failure, Intent, Stage
from workbench.records.recording import encode
from workbench.records.summary import Summary
from workbench.store import owner

EVENTS = [Intent("watch")]


def test_a_run_survives_a_restart(lab, make_run):
    config = Config(experiment="a/b", params={"rows": 1, "p": 1.0, "fixed": True})
    run = make_run(config=config, command=("train.py", "é"), label="l", notes="n", sweep="s")
    stored = lab.store_run(run, EVENTS, "the log")
    with Lab() as again:
        assert again.run(run.id) == stored
        assert again.log(run.id) == "the log"
    assert (stored.config, stored.command, stored.created_at) == (config, run.command, run.created_at)
    assert [type(value) for value in stored.config.params.values()] == [int, float, bool]


def test_a_live_run_grows_and_then_changes_only_in_label_and_notes(lab, make_run):
    lab.store.create(make_run(id="live", status="queued"))
    assert lab.store.start("live")
    lab.store.append("live", [encode(Intent("watch")), encode(Stage("Loading"))])
    recording = lab.recording("live")
    lab.store.append("live", [encode(Stage("Capturing")), encode(Environment(driver="580"))], log="so far")
    assert lab.recording("live", recording) is recording
    assert [stage.name for stage in recording.all(Stage)] == ["Loading", "Capturing"]
    run = lab.run("live")
    assert (run.status, run.stage, run.environment.driver, run.summary) == ("running", "Capturing", "580", Summary())
    for refused in (lab.delete, lambda run_id: lab.export_bundle([run_id])):
        with pytest.raises(BadInput, match="ended"):
            refused("live")

    lab.store.finish("live")
    done = lab.run("live")
    assert not lab.store.append("live", [encode(Stage("Late"))], log="late")
    lab.store.finish("live", "failed", "late")
    lab.cancel("live")
    assert (lab.run("live"), lab.recording("live").length, lab.log("live")) == (done, 4, "so far")
    lab.annotate("live", notes="kept")
    lab.annotate("live", label="new")
    assert (lab.run("live").label, lab.run("live").notes) == ("new", "kept")


def test_a_failure_event_gives_the_error_and_exit_code(lab, make_run):
    lab.store.create(make_run(id="bad", status="running"))
    lab.store.append("bad", [encode(Failure("build returned None", bad_input=True))])
    lab.store.finish("bad")
    run = lab.run("bad")
    assert (run.status, run.error, run.exit_code) == ("failed", "build returned None", 2)


def test_listing_filters_and_pages_newest_first(lab, make_run):
    start = datetime(2026, 1, 1, tzinfo=UTC)
    for n in range(5):
        run = make_run(id=f"r{n}", name="ab"[n % 2], label="100% sure" * (n == 3), created_at=start + timedelta(n))
        lab.store_run(run, [*EVENTS, Environment(gpu="some GPU")] if n < 2 else [])

    def ids(**filters):
        return [run.id for run in lab.runs(**filters)]

    assert ids(limit=2, offset=1) == ["r3", "r2"]
    assert ids(name="b") == ["r3", "r1"]
    assert ids(gpu="some GPU") == ids(verdict="inconclusive") == ["r1", "r0"]
    assert ids(text="%") == ids(text="SURE 100") == ["r3"]
    assert (lab.count(), lab.count(name="a")) == (5, 3)
    assert lab.facets() == (["a", "b"], ["inconclusive"], ["some GPU"])


def test_a_prefix_must_name_one_run(lab, make_run):
    for run_id in ("zz1", "zz12", "zz23"):
        lab.store_run(make_run(id=run_id), EVENTS)
    assert (lab.run("zz1").id, lab.run("zz2").id) == ("zz1", "zz23")
    for prefix, cause in (("zz", "several"), ("zz%", "no run"), ("", "Give a run's id"), ("\udcff", "no run")):
        with pytest.raises(BadInput, match=cause):
            lab.run(prefix)


def test_deleting_takes_the_recording_and_log_too(lab, make_run):
    run = lab.store_run(make_run(), EVENTS, "log")
    lab.delete(run.id)
    assert (lab.count(), lab.store.chunks(run.id), lab.store.log(run.id)) == (0, [], "")


def test_the_summary_is_a_cache_keyed_by_the_analysers_version(lab, make_run, monkeypatch):
    run = lab.store_run(make_run(), EVENTS)
    analysed = []
    monkeypatch.setattr(analyser, "analyse", lambda recording: analysed.append(recording) or Summary("unsound"))
    assert lab.run(run.id) == run
    monkeypatch.setattr(analyser, "ANALYSER_VERSION", analyser.ANALYSER_VERSION + 1)
    assert [found.id for found in lab.runs(verdict="unsound")] == [run.id]
    with Lab() as other:
        assert other.run(run.id).summary.verdict == "unsound"
    assert len(analysed) == 1


def test_a_fault_in_the_analysis_loses_no_run(lab, make_run, monkeypatch):
    monkeypatch.setattr(analyser, "analyse", lambda recording: 1 / 0)
    run = lab.store_run(make_run(), EVENTS)
    assert run.summary.verdict == "inconclusive" and "ZeroDivisionError" in run.summary.headline
    assert lab.recording(run.id).length == 1


def test_the_run_of_a_dead_process_is_interrupted_and_keeps_what_it_had(lab, make_run, monkeypatch):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        machine, _, _ = owner.this_process().rsplit(" ", 2)
        monkeypatch.setattr(owner, "this_process", lambda: f"{machine} {process.pid} 0")
        lab.store.create(make_run(id="orphan", status="running"))
        lab.store.append("orphan", [encode(event) for event in EVENTS], log="so far")
        assert lab.run("orphan").status == "running"
        process.kill()
    with Lab(read_only=True) as reader:
        assert reader.run("orphan").status == "interrupted"
    assert [run.status for run in lab.runs()] == ["interrupted"]
    assert (lab.recording("orphan").last(Intent), lab.log("orphan")) == (EVENTS[0], "so far")


def test_silence_condemns_only_a_process_that_cannot_be_seen():
    assert not owner.is_dead(owner.this_process(), timedelta(days=1))
    assert not owner.is_dead("elsewhere 1 0", timedelta(seconds=1))
    assert owner.is_dead("elsewhere 1 0", owner.SILENCE_LIMIT * 2)


def test_read_only_sees_later_writes_and_makes_none(lab, make_run, store_path, write_experiment):
    script = write_experiment("mine", "def build(): pass")
    with Lab(read_only=True) as reader:
        assert (reader.runs(), store_path.exists()) == ([], False)
        run = lab.store_run(make_run(), EVENTS)
        config, bundle = reader.resolve("mine"), reader.export_bundle([run.id])
        for change in (
            lambda: reader.submit(config),
            lambda: reader.watch(script),
            lambda: reader.calibrate(),
            lambda: reader.save_config("x", config),
            lambda: reader.cancel(run.id),
            lambda: reader.annotate(run.id, label="x"),
            lambda: reader.delete(run.id),
            lambda: reader.store_run(make_run(), EVENTS),
            lambda: reader.import_bundle(bundle),
            lambda: reader.store.create(make_run()),
        ):
            with pytest.raises(ReadOnly):
                change()
        assert reader.runs() == [run]


def test_an_edit_of_text_that_has_changed_since_is_refused(lab, make_run):
    run, blank = lab.store_run(make_run(), EVENTS), {"label": "", "notes": ""}
    lab.annotate(run.id, notes="first", seen=blank)
    lab.annotate(run.id, label="another field", seen=blank)
    with pytest.raises(Conflict):
        lab.annotate(run.id, notes="second", seen=blank)
    assert (lab.run(run.id).label, lab.run(run.id).notes) == ("another field", "first")


def test_a_bundle_that_is_sent_again_says_so_and_neither_side_loses_text(lab, make_run, tmp_path):
    with Lab(tmp_path / "sender.db") as sender:
        run = sender.store_run(make_run(notes="Shared."), EVENTS)
        assert lab.import_file(sender.export([run.id], "bundle")).remarks == {}
        lab.annotate(run.id, label="mine", notes="Shared.\n\nMy thought.")
        sender.annotate(run.id, label="theirs", notes="Shared.\n\nTheir thought.")
        first, second = (lab.import_file(sender.export([run.id], "bundle")) for _ in range(2))
    assert re.search("already here.*notes were added.*“mine”.*“theirs”", first.remarks[run.id])
    assert "Nothing changed" in second.remarks[run.id] and first == second
    assert first[0].label == "mine"
    assert first[0].notes == "Shared.\n\nMy thought.\n\nTheir thought.\n\nLabel of an imported copy: theirs"
