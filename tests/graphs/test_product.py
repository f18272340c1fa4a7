"""`workbench plan` and the Regions page, on the real probe. With no GPU their plans are approximate."""

import json

import pytest
from typer.testing import CliRunner

from tests.ui.driving import open_page, press, run_id, text, while_running
from workbench.cli.main import app as cli
from workbench.records.errors import BadInput
from workbench.ui.shell import links

SOURCE = """
    import torch

    def build():
        def step(x):
            return x.sin() * x[x > 0].sum()  # <b>a mask</b>

        return step, (torch.randn(64, device="cuda"),)
"""


def test_plan_names_the_break_and_the_page_marks_another(lab, write_experiment):
    write_experiment("masked", SOURCE)
    done = CliRunner().invoke(cli, ["plan", "masked", "--json"])
    printed = json.loads(done.stdout)
    assert (done.exit_code, printed["approximate"]) == (0, lab.jobs.gpu_problem() is not None)
    assert [step["graphed"] for step in printed["entries"][0]["plan"]["steps"]] == [True, False, False, True]

    app = open_page(links.REGIONS, run=printed["id"])
    assert all(part in text(app) for part in ("2 regions and 2 eager steps", "masked.py:5", "indexes by a mask"))
    app.multiselect(key=f"unsafe-{printed['id']}").select("aten.sin")
    press(app, "config-save")
    assert lab.catalogue.load_config("masked-regions").unsafe == ("aten.sin",)
    list(while_running(press(app, "run-again")))
    assert "you marked it unsafe" in text(app)
    assert lab.runs.get(run_id(app)).config.unsafe == ("aten.sin",)


def test_a_name_that_is_no_operator_is_bad_input(lab):
    with pytest.raises(BadInput, match=r"such as aten\.sort"):
        lab.catalogue.resolve("models/mlp", unsafe=["sort it"])
