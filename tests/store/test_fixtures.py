"""Stores and bundles as each version wrote them. Never edit one: `python -m tests.store.test_fixtures` adds more."""

import contextlib
import gzip
import json
import sqlite3
import tempfile
from pathlib import Path

import pytest

from workbench.formats import bundle
from workbench.lab import Lab
from workbench.lab.drafts import draft_steps
from workbench.records.demo import Demo
from workbench.records.events import Samples
from workbench.store import schema

FIXTURES = Path(__file__).with_name("fixtures")
NOW = FIXTURES / f"schema-{schema.REVISION}-bundle-{bundle.VERSION}"
VERSIONS = pytest.mark.parametrize("folder", sorted(FIXTURES.glob("schema-*")), ids=lambda folder: folder.name)
_SOURCES = ("experiments/faults/recorded/cute_reduce", "tests/recordings/raw_driver", "experiments/demos/tiny_dropout")


def contents(lab):
    """What must never change, however the schema and the analysis do."""
    runs = {}
    for run in lab.runs.find():
        recording = lab.runs.recording(run.id)
        runs[run.id] = {
            "about": [run.kind, run.name, run.status, run.created_at.isoformat(), run.label, run.notes],
            "params": run.config and run.config.params,
            "gpu": run.environment.gpu,
            "unsound": run.summary.verdict == "unsound",
            "slowest_us": [max(samples.values_us) for samples in recording.all(Samples)],
            "sizes": [recording.length, len(recording.ops), len(recording.calls), len(lab.runs.log(run.id))],
        }
    demos = (lab.demos.get(demo_id) for demo_id in lab.store.demos.all())
    return {"runs": runs, "demos": {demo.title: [[step.view, *step.run_ids] for step in demo.steps] for demo in demos}}


def test_this_version_has_left_its_own():
    assert NOW.is_dir(), __doc__


@VERSIONS
def test_an_earlier_store_opens_and_takes_new_runs(folder, store_path, make_run):
    store_path.write_bytes(gzip.decompress((folder / "store.db.gz").read_bytes()))
    with Lab(store_path) as lab:
        assert contents(lab) == json.loads((folder / "contents.json").read_text())
        assert len(lab.runs.find(text="É A LABEL", finding="dropped-launch", by_added=True, since="2020-01-01")) == 1
        assert lab.runs.add(make_run(), []) == lab.runs.find()[0]


@VERSIONS
def test_an_earlier_bundle_opens(folder, lab):
    lab.exchange.import_file(folder / "demo.wbz")
    assert contents(lab) == json.loads((folder / "contents.json").read_text())


def _add_this_version():
    NOW.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch, Lab(file := Path(scratch, "store.db")) as lab:
        runs = [run for name in _SOURCES for run in lab.exchange.import_file(FIXTURES.parents[2] / f"{name}.wbz")]
        lab.runs.annotate(runs[0].id, label="A label", notes="Notes, with é.")
        demo_id = lab.demos.save(Demo(title="Every run", steps=draft_steps(runs)))
        (NOW / "demo.wbz").write_bytes(lab.exchange.export_demo(demo_id))
        (NOW / "contents.json").write_text(json.dumps(contents(lab)) + "\n")
        with contextlib.closing(sqlite3.connect(file)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        (NOW / "store.db.gz").write_bytes(gzip.compress(file.read_bytes(), mtime=0))


if __name__ == "__main__":
    _add_this_version()
