"""No secret reaches the store or an export, by whichever way it came."""

import json
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from workbench.cli.main import app
from workbench.formats.bundle import read_bundle
from workbench.jobs import child
from workbench.records import secrets
from workbench.records.config import Config
from workbench.records.errors import BadInput
from workbench.records.events import HostChange, Intent, Samples, Source, Untimed
from workbench.records.masking import masked_command, masked_event, masked_text

PRINTS = """
def build(api_token: str = "", max_tokens: int = 64, tokenizer: str = "gpt2"): pass
print(params["api_token"], len(params["api_token"]), os.environ["HF_TOKEN"])
emit(Stage("logging in with " + params["api_token"]))
"""


@pytest.fixture(autouse=True)
def _nothing_known(monkeypatch):
    monkeypatch.setattr(secrets, "_remembered", set())


@pytest.fixture
def private(lab, write_experiment, monkeypatch):
    monkeypatch.setattr(child, "COMMAND", (sys.executable, str(Path(__file__).with_name("bare_child.py"))))
    monkeypatch.setenv("HF_TOKEN", "hf_fromTheEnvironment")
    write_experiment("private", PRINTS)
    sets = ["api_token=given-as-a-parameter", "max_tokens=64", "tokenizer=gpt2"]
    return lab.runs.wait(*lab.jobs.submit(lab.catalogue.resolve("private", sets=sets, graph="off", methods=[])))


def everything(lab, run):
    (item,) = read_bundle(lab.exchange.export([run.id], "bundle"))
    exports = [lab.exchange.export([run.id], kind).decode() for kind in ("csv", "html")]
    return " ".join([json.dumps(lab.runs.get(run.id).to_json()), repr(list(item.events())), item.log, *exports])


def test_a_parameter_and_a_variable_are_masked_everywhere_and_the_child_gets_them(lab, private):
    assert private.config.params == {"api_token": "***", "max_tokens": 64, "tokenizer": "gpt2"}
    assert lab.runs.log(private.id) == "*** 20 ***\n"
    assert "given-as" not in everything(lab, private) and "fromThe" not in everything(lab, private)


def test_rerun_needs_the_masked_value_again(lab, private):
    with pytest.raises(BadInput, match="--set api_token=VALUE"):
        lab.jobs.submit(private.config)
    assert CliRunner().invoke(app, ["rerun", private.id]).exit_code == 2
    CliRunner().invoke(app, ["rerun", private.id, "--set", "api_token=another-one"])
    assert lab.runs.log(lab.runs.find()[0].id) == "*** 11 ***\n"


def test_a_run_that_is_stored_whole_is_masked_too(lab, make_run):
    config = Config(experiment="x", params={"db": "postgresql://me:in-a-url@db/x"}, sweep={"password": ["swept-one"]})
    run = make_run(command=("train.py", "--hf-token", "hf_onTheLine"), config=config, error="bad swept-one")
    events = [
        Intent("watch"),
        Source("a.py", 'API_KEY = "sk-in-the-source"'),
        HostChange(1, "scalar", "add", 1, before="hf_onTheLine"),
        Untimed("eager", "wall", "hf_onTheLine"),
    ]
    kept = everything(lab, lab.runs.add(run, events, "Namespace(hf_token='hf_onTheLine')"))
    assert [text for text in ("onTheLine", "in-a-url", "swept-one", "in-the-source") if text in kept] == []


@pytest.mark.parametrize(
    ("command", "kept"),
    [
        ("a.py|--hf-token|abc|--max-tokens|64", "a.py|--hf-token|***|--max-tokens|64"),
        ("--api_key=a b|--tokenizer=gpt2|--eos-token|</s>", "--api_key=***|--tokenizer=gpt2|--eos-token|</s>"),
        ("--use-auth-token|a.py|--token|--fast|--token|50256", None),
        ("env|WANDB_API_KEY=abc|+model.hfToken=x1|sort_key=id", "env|WANDB_API_KEY=***|+model.hfToken=***|sort_key=id"),
        ("sh|-c|HF_TOKEN=abc python a.py --password 'x y'; ls", "sh|-c|HF_TOKEN=*** python a.py --password ***; ls"),
        (
            "--token-file|/a/b|--forward-pass|on|--db|mysql://u:pw@h",
            "--token-file|/a/b|--forward-pass|on|--db|mysql://u:***@h",
        ),
    ],
)
def test_command_lines(command, kept):
    assert "|".join(masked_command(command.split("|"))) == (kept or command)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("HF_TOKEN=hf_fromDotEnv1 ok", "HF_TOKEN=*** ok"),
        ("{'HF_TOKEN': 'hf_fromDotEnv1'}", "{'HF_TOKEN': '***'}"),
        ('def build(api_token: str = "sk-0123456789"):', 'def build(api_token: str = "***"):'),
        ("Authorization: Bearer abc.def.ghi", "Authorization: Bearer ***"),
        ("token = sampler.sample(logits); pad_token='<|endoftext|>'; max_tokens=12345678", None),
        ("HF_TOKEN=os.environ['HF_TOKEN']; HF_TOKEN undefined", None),
    ],
)
def test_source_and_output(text, kept):
    assert masked_text(text) == (kept or text)


def test_a_weak_password_does_not_spoil_our_own_words(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "capture")
    for event in (Intent("experiment", "capture"), Samples("capture", "wall", [1.0])):
        assert masked_event(event) is event


@given(st.lists(st.sampled_from(["--token", "--password=", "a=", "-c", "x y", "'", "=", "secret", "12"]) | st.text()))
def test_masking_keeps_each_argument_in_its_place(command):
    assert len(masked_command(command)) == len(command)
