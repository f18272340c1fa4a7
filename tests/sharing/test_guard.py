"""Who may talk to a real server, and when the app is read-only whatever it was told."""

import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import streamlit as st
from typer.testing import CliRunner

from benchmarks.serving import ask, serving
from workbench.cli import serving as launcher
from workbench.cli.main import app
from workbench.formats.bundle import BundledRun, write_bundle
from workbench.lab import exposure
from workbench.records.errors import BadInput, ReadOnly
from workbench.ui.shell import session
from workbench.ui.shell.guard import Guard

STREAM = {
    "path": "/_stcore/stream",
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec_WebSocket_Version": "13",
    "Sec_WebSocket_Key": "MDEyMzQ1Njc4OWFiY2RlZg==",
}
# Any lookup or outgoing connection of the server's is written down, and stopped before it is made.
WATCHFUL = """
import sys
def watch(event, arguments):
    place = arguments[1] if event == "socket.connect" else arguments if event.startswith("socket.get") else None
    if isinstance(place, tuple) and place and place[0] not in ("127.0.0.1", None):
        print("CONTACT", event, place, file=sys.stderr, flush=True)
        raise OSError("no contact")
sys.addaudithook(watch)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "sitecustomize.py").write_text(WATCHFUL)
    with serving(folder, "--allow-host", "Team.Test", PYTHONPATH=str(folder)) as port:
        yield port
    assert "CONTACT" not in (log := (folder / "server.log").read_text()) and "read-only" in log


@pytest.mark.parametrize("host", ["127.0.0.1:{port}", "localhost:9000", "[::1]:{port}", "team.test", "TEAM.test.:443"])
def test_its_own_names_are_answered(server, host):
    host = host.format(port=server)
    assert ask(server, "/", Host=host) == 200
    assert ask(server, **STREAM, Host=host, Origin=f"http://{host}") == 101


@pytest.mark.parametrize("host", ["other.test", "localhost.other.test", "a.team.test", "192.0.2.1", "localhost@x", ""])
def test_a_foreign_host_is_refused(server, host):
    assert ask(server, "/", Host=host) == 400
    assert ask(server, **STREAM, Host=host, Origin=f"http://{host}") == 403


@pytest.mark.parametrize("origin", ["http://other.test", "http://127.0.0.1:1", "null", "http://team.test"])
def test_a_foreign_origin_is_refused(server, origin):
    assert ask(server, "/", Origin=origin) == ask(server, **STREAM, Origin=origin) == 403


def test_on_a_network_the_address_that_was_dialled_is_its_own():
    def refusal(host):
        return Guard(None)._refusal({"headers": [(b"host", host)], "server": ("192.0.2.1", 8501)})

    assert refusal(b"192.0.2.1:8501") is None and refusal(b"192.0.2.2:8501")


@pytest.mark.parametrize(
    ("address", "listening", "names", "read_only"),
    [
        ("127.0.0.1", "127.0.0.1", "", False),
        ("::1", "::1", "localhost", False),
        ("0.0.0.0", None, "", True),
        ("unix:///run/app.sock", None, "", True),
        (None, "::", "", True),  # `streamlit run`, with no settings found
        ("127.0.0.1", "0.0.0.0", "", True),  # an ASGI server, which ignores the settings
        ("127.0.0.1", "127.0.0.1", "team.test", True),  # behind a proxy
    ],
)
def test_anywhere_but_loopback_the_pages_get_a_read_only_lab(lab, monkeypatch, address, listening, names, read_only):
    sockets = [SimpleNamespace(status=psutil.CONN_LISTEN, laddr=SimpleNamespace(ip=listening))] * bool(listening)
    monkeypatch.setattr(psutil.Process, "net_connections", lambda *_: sockets)
    monkeypatch.setattr(st, "get_option", {"server.address": address}.get)
    monkeypatch.setenv(exposure.HOSTS_VARIABLE, names)
    try:
        with pytest.raises(ReadOnly if read_only else BadInput):
            session.lab().runs.delete("absent")
    finally:
        st.cache_resource.clear()


def test_a_real_socket_on_every_address_counts_as_exposed():
    code = """if True:
        import socket
        from workbench.lab.exposure import is_exposed
        print(is_exposed("127.0.0.1"))
        with socket.create_server(("0.0.0.0", 0)):
            print(is_exposed("127.0.0.1"))
    """
    alone = ["unshare", "--map-root-user", "--net"]
    if subprocess.run(["env", *alone, "true"], capture_output=True).returncode:
        pytest.skip("No network namespace can be made here, and tests listen on nothing but loopback outside one.")
    assert subprocess.check_output([*alone, sys.executable, "-c", code], text=True).split() == ["False", "True"]


def test_an_upload_names_only_experiments_that_were_offered_at_start_up(lab, tmp_path, monkeypatch):
    for name in ("offered/ours.py", "private/theirs.py"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("def build(): pass")
    started = []
    monkeypatch.setattr(launcher.os, "execve", lambda *call: started.extend(call))
    options = ["--experiments", str(tmp_path / "offered"), "--ray", "http://me:hunter2@127.0.0.1:1"]
    said = CliRunner().invoke(app, ["app", *options]).output
    _, command, environment = started
    assert "hunter2" in environment["WORKBENCH_RAY"] and "hunter2" not in said + " ".join(command)

    monkeypatch.setenv("WORKBENCH_EXPERIMENTS", environment["WORKBENCH_EXPERIMENTS"])
    assert lab.catalogue.parse_config(b'experiment = "ours"').experiment == "ours"
    for name in (tmp_path / "private/theirs.py", tmp_path / "private/theirs", "../private/theirs", "ours.py"):
        with pytest.raises(BadInput, match="no experiment"):
            lab.catalogue.parse_config(f'experiment = "{name}"'.encode())


def test_the_pages_lab_runs_no_path_that_an_uploaded_bundle_names(lab, make_run, tmp_path):
    (path := tmp_path / "private.py").write_text("def build(): pass")
    config = lab.catalogue.resolve(path, graph="off", methods=[])
    upload = write_bundle([BundledRun.of(make_run(config=config), [])])
    try:
        pages = session.lab()
        (run,) = pages.exchange.import_file(upload)
        for use in (pages.jobs.submit, pages.jobs.plan, lambda stored: pages.catalogue.save_config("kept", stored)):
            with pytest.raises(BadInput, match="not in the catalogue"):
                use(run.config)
        for use in (pages.catalogue.resolve, pages.jobs.watch):
            with pytest.raises(BadInput, match="not in the catalogue"):
                use(path)
    finally:
        st.cache_resource.clear()


@pytest.mark.parametrize("name", ["*", "http://team.test", "a,b", ""])
def test_a_team_name_is_one_plain_name(name):
    result = CliRunner().invoke(app, ["app", "--allow-host", name])
    assert result.exit_code == 2 and "not a host name" in result.stderr
