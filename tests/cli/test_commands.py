"""Commands that start no child, called in this process."""

import json
import socket
import subprocess
import sys
import tomllib

import pytest
from typer.testing import CliRunner

from workbench.analysis import summary as analyser
from workbench.cli import serving
from workbench.cli.main import app
from workbench.records.config import Config
from workbench.records.events import Intent
from workbench.records.summary import Check, Finding, Summary, Timing

pytestmark = pytest.mark.usefixtures("lab")


def workbench(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_dry_run_prints_the_resolved_config(write_experiment, store_path):
    write_experiment("mine", "def build(rows: int = 64, fixed: bool = False): pass")
    result = workbench("run", "mine", "--set", "fixed=true", "--graph", "off", "--no-timing", "--dry-run", "--json")
    config = json.loads(result.stdout)
    assert (config["params"], config["graph"], config["methods"]) == ({"rows": 64, "fixed": True}, "off", [])
    text = workbench("run", "--dry-run", "--method", "wall,event", "--method", "cupti", "mine").stdout
    assert tomllib.loads(text)["methods"] == ["wall", "event", "cupti"]
    assert not store_path.exists()


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (None, [], "no such file"),
        ("def build(:", [], "syntax error"),
        ("x = 1", [], "no function `build`"),
        ("def build(rows: int = 1): pass", ["--set", "row=2"], "Did you mean 'rows'"),
        ("def build(rows: int = 1): pass", ["--set", "rows=[b]"], "whole number (of 64 bits), not '[b]'"),
        ("def build(): pass", ["--graph", "maybe"], "one of off, capture"),
    ],
)
def test_bad_input_is_one_message_and_exit_2(tmp_path, source, options, cause):
    path = tmp_path / "mine.py"
    if source:
        path.write_text(source)
    result = workbench("run", path, *options)
    (message,) = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (2, "")
    assert str(path) in message and cause in message
    assert cause in json.loads(workbench("run", path, "--json", *options).stdout)["error"]


def test_no_gpu_is_exit_3_and_doctor_says_the_same(write_experiment, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    path = write_experiment("mine", "def build(): pass")
    doctor = json.loads(workbench("doctor", "--json").stdout)
    assert not doctor["can_run"]
    assert "torch" in workbench("doctor").stdout
    for command in ("run", "watch"):
        result = workbench(command, path)
        assert result.exit_code == 3 and doctor["problem"] in result.stderr


def test_options_after_a_script_are_its_own(monkeypatch, lab, make_run):
    run, seen = lab.runs.add(make_run(), [Intent("watch")]), []
    monkeypatch.setattr(
        type(lab.jobs), "watch", lambda _, *given, terminal, verify: seen.append((*given, terminal.stdout)) or run.id
    )
    result = workbench("watch", "--json", "train.py", "--label", "x", "--help", "--", "-v")
    assert seen == [("train.py", ["--label", "x", "--help", "--", "-v"], "", 2)]
    assert (json.loads(result.stdout)["verdict"], result.exit_code) == ("inconclusive", 3)


def test_show_leads_with_the_verdict_and_keeps_text_as_text(lab, make_run, monkeypatch):
    finding = Finding("dropped-launch", "error", "It ran.", "Pass it.", "a.py", 2, [(2, "y[/b] = x[i]")], ["a fact"])
    timings = [
        Timing(mode, "wall", us, mode == "eager", us, us, us, us, 9) for mode, us in (("eager", 8), ("capture", 2))
    ]
    summary = Summary(
        "unsound", "Do not trust it.", [finding], timings=timings, checks=[Check("gate", False, False, "")]
    )
    monkeypatch.setattr(analyser, "analyse", lambda recording: summary)
    run = lab.runs.add(make_run(label="[red]:smile:\x1b[2J", config=Config(experiment="a")), [], "a log\n")
    text = workbench("show", run.id[:6]).stdout
    parts = ["unsound: Do not trust it.", "[red]:smile:?[2J", "a.py:2", "y[/b] = x[i]", "Fix: Pass it.", "a fact"]
    places = [text.index(part) for part in [*parts, "✕ fail", "untrusted"]]
    assert places == sorted(places) and places[0] == 0
    assert "4.00×" not in text
    assert "[red]:smile:" in workbench("list").stdout
    assert workbench("show", run.id, "--log").stdout == "a log\n"
    (listed,) = json.loads(workbench("list", "--json").stdout)
    assert listed.items() <= json.loads(workbench("show", run.id, "--json").stdout).items()
    assert json.loads(workbench("list", "--json", "--verdict", "sound").stdout) == []
    assert workbench("list", "--verdict", "good").exit_code == workbench("show", "zzz").exit_code == 2


def test_a_damaged_store_is_one_message(store_path):
    store_path.write_text("no database " * 100)
    result = workbench("list")
    assert result.exit_code == 3 and "damaged" in result.stderr
    assert "damaged" in workbench("doctor").stdout


@pytest.mark.parametrize(
    ("options", "address", "read_only"),
    [([], "127.0.0.1", None), (["--read-only"], "127.0.0.1", "1"), (["--host", "0.0.0.0"], "0.0.0.0", "1")],
)
def test_the_app_is_private_unless_read_only(monkeypatch, options, address, read_only):
    started = []
    monkeypatch.setattr(serving.os, "execve", lambda *call: started.extend(call))
    monkeypatch.setattr(serving, "_free_port", lambda host, wanted: 8501)
    workbench("app", *options)
    _, command, environment = started
    assert {f"--server.address={address}", "--browser.gatherUsageStats=false"} <= set(command)
    assert environment.get("WORKBENCH_READ_ONLY") == read_only


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = workbench("app", "--port", port)
    assert result.exit_code == 2 and f"127.0.0.1:{port}" in result.stderr


def test_slow_imports_wait_until_they_are_needed(lab, make_run):
    lab.runs.add(make_run(), [Intent("watch")])
    code = """if True:
        import sys
        from workbench.cli.main import app
        print(*sys.modules, file=sys.stderr)
        app(["list"], standalone_mode=False)
        print(*sys.modules, file=sys.stderr)
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    at_start, after_list = (set(line.split()) for line in done.stderr.splitlines())
    assert not at_start & {"numpy", "sqlalchemy", "filelock"}
    assert not after_list & {"alembic", "altair", "pandas", "streamlit", "torch"}
