"""The shipped demos, the Demos page and `workbench demo`, on runs recorded on a real GPU."""

import json

import pytest
import streamlit as st
from typer.testing import CliRunner

from benchmarks.browsers import crowd
from tests.ui import demos as recorded
from tests.ui.driving import marks, open_page, press, rerun, text
from workbench.catalogue.folders import DEMOS
from workbench.cli.main import app as cli
from workbench.formats.demo import parse_demo
from workbench.records.errors import BadInput
from workbench.ui.shell import links

SHIPPED = sorted(path.name.removesuffix(".demo.toml") for path in DEMOS.glob("*.demo.toml"))
STEP = '[[step]]\nview = "times"\nrun = "a"\n'


@pytest.fixture(autouse=True)
def _own_app(lab):
    yield
    st.cache_resource.clear()


def workbench(*arguments, typed=None):
    return CliRunner().invoke(cli, list(map(str, arguments)), input=typed, catch_exceptions=False)


@pytest.mark.parametrize("demo_id", SHIPPED)
def test_a_shipped_demo_plays_to_its_end(lab, demo_id):
    demo, app = lab.demos.get(demo_id), open_page(links.DEMOS, demo=demo_id)
    assert all(lab.runs.get(run_id).environment.gpu for run_id in demo.run_ids)
    for number, step in enumerate(demo.steps, 1):
        assert step.title in text(app) and "Recorded on" in text(app)
        assert not [caption.value for caption in app.caption if caption.value.startswith("This run ")]
        assert step.view != "timeline" or len(marks(app))
        assert app.button(key="demo-next").disabled == (number == len(demo.steps))
        if number < len(demo.steps):
            press(app, "demo-next")


def test_the_dropped_launch_demo_tells_the_truth(lab):
    broken, whole = (lab.runs.get(run_id).summary for run_id in lab.demos.get("dropped-launch").run_ids)
    assert (broken.findings[0].code, whole.verdict) == ("dropped-launch", "sound")
    assert {"Fixed-input check", "PyTorch's own warnings"} <= {check.name for check in broken.checks if check.passed}
    false, true = ({(each.mode, each.method): each.median_us for each in run.timings} for run in (broken, whole))
    assert all(false["capture", method] < true["capture", method] for method in ("cupti", "event", "wall"))
    assert all(false["capture", method] < time_us for (mode, method), time_us in false.items() if mode == "eager")


def test_a_demo_is_made_from_chosen_runs_played_and_deleted(lab):
    broken, whole = recorded.dropped(lab), recorded.whole(lab)
    app = open_page(links.DEMOS, run=[whole.id, broken.id])
    app.text_input[0].set_value("![x](http://other.test/x) <b>Mine</b>")
    app.text_area[2].set_value("Look *here*")
    press(app, [button.key for button in app.button if button.label == "Up"][1])
    press(app, [button.key for button in app.button if button.label == "Remove"][1])
    press(app, "demo-save")

    ((demo_id, _),) = lab.store.demos.all().items()
    steps = [(step.view, step.run) for step in lab.demos.get(demo_id).steps]
    assert steps == [("timeline", whole.id), *((view, broken.id) for view in ("verdict", "timeline", "compare"))]
    app = open_page(links.DEMOS, demo=demo_id)
    assert "![x](http://other.test/x) <b>Mine</b>" in text(app) and "Look *here*" in text(app)
    assert not any("other.test" in element.value for element in app.markdown)
    press(app, "demo-delete")
    assert lab.store.demos.all() == {}


def test_a_bad_link_is_explained_and_a_read_only_app_makes_nothing(lab, monkeypatch):
    monkeypatch.setenv("WORKBENCH_READ_ONLY", "1")
    app = open_page(links.DEMOS, demo="droped-launch")
    assert "Did you mean 'dropped-launch'?" in text(app)
    steps = lab.demos.get("dropped-launch").steps
    for query, shown in (
        ({"demo": "dropped-launch", "step": "²"}, steps[0].title),
        ({"demo": "dropped-launch", "step": "99"}, steps[-1].title),
        ({"copy": "dropped-launch"}, "read-only"),
    ):
        app.query_params.clear()
        app.query_params.update(query)
        assert shown in text(rerun(app))


def test_the_command_line_adds_lists_exports_and_asks_before_deleting(lab, tmp_path):
    toml = workbench("demo", "show", "dropped-launch").stdout.replace('title = "', 'title = "My ', 1)
    (tmp_path / "mine.toml").write_text(toml, encoding="utf-16")
    demo_id = workbench("demo", "add", tmp_path / "mine.toml").stdout.strip()
    assert [each["id"] for each in json.loads(workbench("demo", "list", "--json").stdout)] == [demo_id, *SHIPPED]
    workbench("demo", "export", demo_id, "-o", tmp_path / "mine.wbz")
    assert workbench("demo", "delete", demo_id, typed="n\n").exit_code == 1 and demo_id in lab.demos.all()
    assert workbench("demo", "delete", demo_id, typed="y\n").exit_code == 0 and demo_id not in lab.demos.all()
    assert f"/demos?demo={demo_id}" in workbench("import", tmp_path / "mine.wbz").output
    assert workbench("demo", "delete", "dropped-launch", "--yes").exit_code == 2


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ("title = ", "not valid TOML"),
        (STEP, "title"),
        ('title = "t"', "step"),
        ('title = "t"\n' + STEP.replace("times", "movie"), r"'movie'.*step\[0\].view"),
        ('title = "t"\n' + STEP.replace("times", "compare"), "needs a baseline"),
        ('title = "t"\n' + STEP + 'code = "print()"', "unknown field `code`"),
    ],
)
def test_a_bad_demo_is_refused_with_its_place(toml, cause):
    with pytest.raises(BadInput, match=cause):
        parse_demo(toml)


@pytest.mark.browser
def test_browsers_at_once_on_a_read_only_demo_see_no_error(lab, tmp_path):
    assert crowd(tmp_path, "dropped-launch", 2) == (2 * len(lab.demos.get("dropped-launch").steps), [])


def test_a_demos_choices_may_be_in_any_letter_case(lab, tmp_path):
    run = '{ experiment = "kernels/attention_decode", graph = "Capture", params = { reduce = "Triton", heads = "16" } }'
    (tmp_path / "a.toml").write_text(f'title = "t"\n[[step]]\nview = "TIMELINE"\nrun = {run}\n')
    (step,) = lab.demos.get(lab.demos.add(tmp_path / "a.toml")).steps
    assert (step.view, lab.runs.get(step.run).config.params["reduce"]) == ("timeline", "triton")


def test_a_step_that_compares_a_run_with_itself_is_not_saved(lab):
    app = open_page(links.DEMOS, run=recorded.whole(lab).id)
    next(box for box in app.selectbox if box.label == "View").select("compare")
    assert "Step 1 compares a run with itself" in text(press(app, "demo-save")) and not lab.store.demos.all()
