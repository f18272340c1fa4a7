import io
import json
import zipfile
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.catalogue import folders
from workbench.formats import bundle
from workbench.formats.bundle import BundledRun, read_bundle, write_bundle
from workbench.records.config import Config
from workbench.records.errors import BadInput
from workbench.records.events import Intent, Source
from workbench.records.run import Run
from workbench.records.summary import Summary

EVENTS = [Intent("watch"), Source("train.py", "print('é')\n")]
RUN = Run("abc123", "watch", "train.py", "done", datetime(2026, 1, 2, tzinfo=UTC), config=Config(experiment="x"))
ITEM = BundledRun.of(RUN, EVENTS, "the log")
DATA = write_bundle([ITEM])


def edited(change):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(DATA)) as old, zipfile.ZipFile(buffer, "w") as new:
        members = {name: old.read(name) for name in old.namelist()}
        manifest = json.loads(members["manifest.json"])
        change(manifest)
        for name, data in (members | {"manifest.json": json.dumps(manifest)}).items():
            new.writestr(name, data)
    return buffer.getvalue()


def test_a_run_reads_back_whole():
    assert read_bundle(DATA) == [ITEM]
    assert list(ITEM.events()) == EVENTS


def test_importing_twice_makes_no_duplicate_and_keeps_the_users_label(lab):
    lab.exchange.import_file(DATA)
    lab.runs.annotate("abc", label="mine")
    assert [run.label for run in lab.exchange.import_file(DATA)] == ["mine"]
    assert lab.runs.count() == 1
    (again,) = read_bundle(lab.exchange.export(["abc", "abc123"], "bundle"))
    assert (again.chunks, again.log, again.run.label) == (ITEM.chunks, "the log", "mine")


def test_a_verdict_in_the_file_is_not_believed(lab):
    (run,) = lab.exchange.import_file(edited(lambda manifest: manifest["runs"][0].update(summary={"verdict": "sound"})))
    assert run.summary.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not a workbench bundle"),
        (DATA[: len(DATA) // 2], "damaged"),
        (edited(lambda manifest: manifest.update(format="other")), "not a workbench bundle"),
        (edited(lambda manifest: manifest.update(version=99, runs="changed")), "version 99"),
        (edited(lambda manifest: manifest["runs"][0].update(id="../up")), "damaged"),
        (edited(lambda manifest: manifest["runs"][0].update(status="running")), "damaged"),
        (edited(lambda manifest: manifest["runs"][0].update(chunks=3)), "not whole"),
    ],
    ids=["empty", "cut", "foreign", "newer", "id", "unfinished", "short"],
)
def test_a_bad_file_gets_its_cause(data, cause):
    with pytest.raises(BadInput, match=cause):
        read_bundle(data)


def test_the_unpacked_size_is_limited(monkeypatch):
    monkeypatch.setattr(bundle, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(BadInput, match="unpacks to more than"):
        read_bundle(DATA)


def test_one_damaged_run_leaves_nothing_stored(lab, make_run):
    with pytest.raises(BadInput, match="damaged"):
        lab.exchange.import_file(write_bundle([ITEM, BundledRun(make_run(), [b"not a chunk"])]))
    assert lab.runs.count() == 0


@given(st.integers(0, len(DATA) - 1), st.binary(min_size=1, max_size=4))
def test_damage_is_refused_or_harmless(at, junk):
    try:
        assert read_bundle(DATA[:at] + junk + DATA[at + len(junk) :]) == [ITEM]
    except BadInput as error:
        assert str(error).startswith("The file ")


def test_recorded_runs_open_without_entering_the_store(lab, store_path, tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "DEMOS", tmp_path)
    (tmp_path / "demo.wbz").write_bytes(DATA)
    (tmp_path / "broken.wbz").write_bytes(DATA[:50])
    (run,) = lab.runs.recorded()
    assert run == lab.runs.get("abc") and run.summary != Summary()
    assert lab.runs.is_recorded("abc") and lab.runs.log("abc") == "the log"
    assert lab.runs.recording("abc", lab.runs.recording("abc")).length == len(EVENTS)
    assert lab.exchange.export(["abc"], "bundle") == DATA
    with pytest.raises(BadInput, match="ships with the workbench"):
        lab.runs.delete("abc")
    assert not store_path.exists()
