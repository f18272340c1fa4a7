"""Adding an experiment, finding its runs, and running one again."""

import json
from datetime import UTC, datetime

import pytest
from typer.testing import CliRunner

from workbench.catalogue.folders import SHIPPED
from workbench.catalogue.templates import TEMPLATES
from workbench.cli.main import app
from workbench.lab import Lab
from workbench.records.errors import ReadOnly
from workbench.records.events import Environment

pytestmark = pytest.mark.usefixtures("lab")


def workbench(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("template", TEMPLATES)
def test_each_template_joins_the_catalogue_with_its_parameters(template, user_folder):
    assert workbench("new", "mine.py", "--template", template).stdout == f"{user_folder / 'mine.py'}\n"
    listed = {each["name"]: each for each in json.loads(workbench("experiments", "--json").stdout)}
    assert listed["mine"]["params"] and listed["mine"]["description"] and not listed["mine"]["problem"]
    assert not any("templates" in name for name in listed)


def test_an_experiment_of_the_catalogue_is_copied_and_listed_with_its_choices(user_folder):
    workbench("new", "mine", "--from", "kernels/attention_decode")
    assert (user_folder / "mine.py").read_bytes() == (SHIPPED / "kernels/attention_decode.py").read_bytes()
    assert workbench("experiments").stdout.count("reduce=cute-no-stream|") == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["../outside"], "up to 60 letters"),
        (["_unlisted"], "up to 60 letters"),
        (["random"], "would hide Python's module random"),
        (["taken"], "already an experiment"),
        (["mine", "--from", "/etc/hostname"], "no template or experiment"),
        (["mine", "--from", "kernal"], "Did you mean 'kernel'?"),
    ],
)
def test_a_bad_name_or_template_writes_nothing(arguments, cause, write_experiment, tmp_path):
    taken = write_experiment("taken", "def build(): pass")
    result = workbench("new", *arguments)
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert (list(tmp_path.rglob("*.py")), taken.read_text()) == ([taken], "def build(): pass")


def test_a_read_only_lab_adds_no_experiment(user_folder):
    with Lab(read_only=True) as lab, pytest.raises(ReadOnly):
        lab.catalogue.new_experiment("mine")
    assert not user_folder.exists()


def test_list_filters_by_day_gpu_and_status(lab, make_run):
    for day, gpu, status in ((10, "NVIDIA H100", "done"), (17, "NVIDIA H200", "done"), (24, "NVIDIA H200", "failed")):
        run = make_run(id=f"day{day}", status=status, created_at=datetime(2026, 12, day, 12, tzinfo=UTC))
        lab.runs.add(run, [Environment(gpu=gpu)])

    def found(*options):
        return [run["id"] for run in json.loads(workbench("list", "--json", *options).stdout)]

    assert found("--since", "2026-12-14", "--until", "2026-12-21") == ["day17"]
    assert found("--gpu", "h200") == ["day24", "day17"]
    assert found("--status", "failed") == ["day24"]
    assert "No run matches" in workbench("list", "--gpu", "A100").stderr
    assert [workbench("list", *bad).exit_code for bad in (["--since", "monday"], ["--gpu", "nvidia"])] == [2, 2]


def test_rerun_runs_the_file_on_disk_and_compares(lab, make_run):
    path = lab.catalogue.new_experiment("mine", "cpu").path
    config = lab.catalogue.resolve("mine", sets=["rows=3"], graph="off", methods="wall", budget_s=0.05)
    before = lab.runs.add(make_run(kind="experiment", name="mine", config=config), [])
    path.write_text(path.read_text() + "print('as it is now')\n")

    result = workbench("rerun", before.id[:6])

    after = lab.runs.find()[0]
    assert (result.exit_code, after.status, after.config) == (0, "done", config)
    assert "as it is now" in lab.runs.log(after.id)
    assert f"run {before.id}" in result.stdout.partition("A (baseline)")[2].partition("B · ")[0]
    assert workbench("rerun", lab.runs.add(make_run(), []).id).exit_code == 2
