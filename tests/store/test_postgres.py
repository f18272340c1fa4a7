"""What can go wrong with a server, and that its password stays out of sight."""

import io
import subprocess
import sys
import traceback
import zipfile
from datetime import timedelta
from pathlib import Path
from urllib.parse import quote

import pytest
import streamlit as st
from typer.testing import CliRunner

from tests.ui.driving import open_page, text
from workbench.cli.main import app
from workbench.jobs import child
from workbench.lab import Lab
from workbench.records.errors import BadInput, StoreError
from workbench.records.events import Intent
from workbench.store import database, schema
from workbench.ui.shell import links

EVENTS = [Intent("watch")]
pytestmark = pytest.mark.parametrize("location", ["postgres"], indirect=True)


@pytest.fixture
def sql(server, location):
    with server.connect(location) as connection:
        yield connection.execute


def test_a_second_machine_needs_only_the_url(lab, make_run, location, tmp_path):
    run = lab.runs.add(make_run(), EVENTS, "the log")
    command = [sys.executable, "-m", "workbench", "show", run.id, "--log"]
    elsewhere = {"WORKBENCH_STORE": location, "HOME": str(tmp_path / "none"), "PYTHONPATH": str(Path.cwd())}
    assert subprocess.run(command, env=elsewhere, capture_output=True, text=True).stdout == "the log"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("cause", ["another program's", "newer version"])
def test_a_store_that_cannot_be_used_is_named_and_left_alone(lab, make_run, sql, cause):
    if cause == "newer version":
        with Lab() as newer:
            newer.runs.add(make_run(), EVENTS)
        sql("UPDATE alembic_version SET version_num = '9999'")
    else:
        sql("CREATE TABLE photos (name text)")
    before = sql("SELECT count(*) FROM pg_class").fetchone()
    for use in (lab.runs.find, lambda: lab.runs.add(make_run(), EVENTS)):
        with pytest.raises(StoreError, match=f"postgresql://team@/runs .*{cause}"):
            use()
    assert sql("SELECT count(*) FROM pg_class").fetchone() == before


def test_a_locked_store_can_be_read_and_says_why_it_cannot_be_written(lab, make_run, sql, monkeypatch):
    monkeypatch.setattr(database, "BUSY_TIMEOUT_S", 0.05)
    run = lab.runs.add(make_run(), EVENTS)
    sql("BEGIN; LOCK TABLE runs IN EXCLUSIVE MODE")
    with pytest.raises(StoreError, match="locked by another program"):
        lab.runs.annotate(run.id, label="x")
    assert lab.runs.find() == [run]


def test_the_server_itself_refuses_a_read_only_labs_writes(lab, make_run):
    lab.runs.add(make_run(), EVENTS)
    with Lab(read_only=True) as reader, pytest.raises(StoreError, match="read-only"):
        reader.store._database.rows(schema.runs.delete().returning(schema.runs.c.id))
    assert lab.runs.count() == 1


def test_a_server_that_crashes_is_named_and_then_used_again(lab, make_run, server):
    run = lab.runs.add(make_run(), EVENTS)
    server.stop()
    try:
        with pytest.raises(StoreError, match="cannot be reached"):
            lab.runs.find()
    finally:
        server.start()
    assert lab.runs.find() == [run]


def test_a_reader_with_a_fast_clock_leaves_a_live_run_alone(lab, make_run, sql, monkeypatch):
    lab.store.create(make_run(id="live", status="running"))
    sql("UPDATE runs SET owner = 'another-machine 1 0'")
    now = database.Database.now
    monkeypatch.setattr(database.Database, "now", lambda self: now(self) + timedelta(hours=1))
    with Lab() as reader:
        assert reader.runs.get("live").status == "running"
        sql("UPDATE runs SET heartbeat_at = heartbeat_at - interval '2 minutes'")
        assert reader.runs.get("live").status == "interrupted"


def test_no_error_repeats_a_password(server, location):
    right = quote(server.password, safe="")
    for url, kind in (
        (location.replace(right, "hunter2-wrong"), StoreError),
        (location.replace(f":{right}", "") + "&password=hunter2-wrong", StoreError),
        (location.replace(right, "hunter2@wrong"), BadInput),
        (location.replace(right, "hunter2-wrong").replace("://", ":/"), BadInput),
    ):
        with pytest.raises(kind) as caught:
            Lab(url).runs.find()
        said = "".join(traceback.format_exception(caught.value, limit=0))
        assert "hunter2" not in said and "wrong" not in said


def test_no_page_shows_the_password(lab, make_run, server, location, monkeypatch):
    run = lab.runs.add(make_run(), EVENTS)
    try:
        working = text(open_page(links.RESULT, run=run.id))
        monkeypatch.setenv("WORKBENCH_STORE", location.replace("/runs?", "/absent?"))
        broken = text(open_page(links.HISTORY))
    finally:
        st.cache_resource.clear()
    assert run.name in working and "postgresql://team@/absent" in broken
    assert server.password[:16] not in working + broken


def test_a_password_that_a_run_prints_reaches_no_log_or_export(lab, server, write_experiment, monkeypatch):
    monkeypatch.setattr(child, "COMMAND", (sys.executable, str(Path(__file__).parents[1] / "jobs/bare_child.py")))
    source = f"def build(): pass\nprint(os.environ['WORKBENCH_STORE'])\nraise SystemExit({server.password!r})"
    write_experiment("leaky", source)
    run = lab.runs.wait(*lab.jobs.submit(lab.catalogue.resolve("leaky", graph="off", methods=[])))
    assert "team:***@" in lab.runs.log(run.id) and run.error.endswith("***")
    bundle = zipfile.ZipFile(io.BytesIO(lab.exchange.export([run.id], "bundle")))
    shown = [bundle.read(name).decode(errors="replace") for name in bundle.namelist()]
    shown += [CliRunner().invoke(app, line).output for line in (["doctor"], ["show", run.id, "--json"])]
    assert not any(server.password[:16] in each for each in shown)
