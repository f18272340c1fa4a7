"""The Run page, with real child processes on CPU steps."""

import pytest

from tests.recorded import bundle
from tests.ui.driving import open_page, press, rerun, run_id, text, while_running
from workbench.jobs import gpu
from workbench.ui.shell import links

_ADDER = '''
    """Adds one.

    Look for *nothing*.
    """
    import os
    import time
    from typing import Literal

    import torch

    def build(row_count: int = 4, scale: float = 0.5, kind: Literal["a", "b"] = "a", loud: bool = False,
              gate: str = "", limit: int | None = None):
        while gate and not os.path.exists(gate):
            time.sleep(0.02)
        if loud:
            print("about to fail")
            raise ValueError("**too** loud")
        return (lambda x: x + scale), (torch.ones(row_count),)
'''


def _labelled(widgets, label):
    return next(widget for widget in widgets if widget.label.replace("\\", "") == label)


@pytest.fixture
def app(write_experiment):
    write_experiment("mine/adder", _ADDER)
    app = open_page(links.RUN)
    app.selectbox(key="experiment").select("mine/adder")
    rerun(app).toggle(key="capture").set_value(False)
    app.multiselect(key="methods").set_value(["wall"])
    app.number_input(key="budget_s").set_value(0.05)
    return rerun(app)


def test_a_run_shows_its_stages_and_then_its_verdict_and_times(app, lab, tmp_path, eventually):
    assert "Look for *nothing*." in text(app)
    _labelled(app.number_input, "row_count").set_value(7)
    _labelled(app.text_input, "gate").set_value(str(tmp_path / "gate"))
    press(app, "start")

    stage = eventually(lambda: (name := lab.runs.get(run_id(app)).stage) != "Starting" and name)
    eventually(lambda: stage in text(rerun(app)))
    assert app.button(key="cancel")
    (tmp_path / "gate").touch()
    list(while_running(app))

    run = lab.runs.get(run_id(app))
    assert (run.status, run.config.params["row_count"]) == ("done", 7)
    assert run.summary.headline in text(app)
    assert f"µs {run.summary.timings[0].count:,}" in text(app)


def test_cancel_ends_the_run_and_the_next_one_shows_its_error_and_log(app, lab, tmp_path):
    _labelled(app.text_input, "gate").set_value(str(tmp_path / "never"))
    press(press(app, "start"), "cancel")
    list(while_running(app))
    assert lab.runs.get(run_id(app)).status == "cancelled"
    assert "Run it again" in text(app)

    _labelled(app.text_input, "gate").set_value("")
    _labelled(app.toggle, "loud").set_value(True)
    list(while_running(press(app, "start")))
    assert "**too** loud" in text(app)
    (log,) = (block.value for block in app.code if "about to fail" in block.value and "Traceback" in block.value)
    assert "adder.py" in log
    assert not any(ours in log for ours in ("workbench/probe", "NoGpu"))


def test_with_no_gpu_it_says_why_and_runs_only_what_needs_none(app, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not rerun(app).button(key="start").disabled
    app.toggle(key="capture").set_value(True)
    assert rerun(app).button(key="start").disabled
    assert gpu.gpu_problem().partition(".")[0] in text(app)


def test_a_saved_config_fills_the_form_of_a_new_session(app, lab):
    _labelled(app.selectbox, "kind").select("b")
    _labelled(app.text_input, "limit").set_value("12")
    app.text_input(key="config-name").set_value("my adder")
    press(app, "config-save")
    assert lab.catalogue.load_config("my adder").params.items() >= {"kind": "b", "limit": 12}.items()
    assert "already a config" in text(press(app, "config-save"))

    later = open_page(links.RUN)
    later.selectbox(key="config-saved").select("my adder")
    press(rerun(later), "config-load")
    assert later.selectbox(key="experiment").value == "mine/adder"
    assert _labelled(later.selectbox, "kind").value == "b"
    assert _labelled(later.text_input, "limit").value == "12"
    assert (later.toggle(key="capture").value, later.multiselect(key="methods").value) == (False, ["wall"])


def test_an_upload_fills_the_form_once_and_keeps_its_sweep(app):
    toml = b'experiment = "mine/adder"\ncache = "cold"\n[params]\nscale = 2\n[sweep]\nrow_count = [1, 2]\n'
    app.file_uploader(key="config-upload").set_value(("a.toml", toml, "application/toml"))
    rerun(app)
    assert (app.radio(key="cache").value, _labelled(app.number_input, "scale").value) == ("cold", 2)
    assert app.text_input(key="sweep-mine/adder-row_count").value == "1, 2"

    app.radio(key="cache").set_value("warm")
    app.multiselect(key="sweep-mine/adder").set_value([])
    rerun(app)
    assert (app.radio(key="cache").value, _labelled(app.number_input, "row_count").value) == ("warm", 4)


def test_an_upload_cannot_name_a_path(app, user_folder):
    toml = f'experiment = "{user_folder}/mine/adder.py"'.encode()
    app.file_uploader(key="config-upload").set_value(("a.toml", toml, "application/toml"))
    assert "There is no experiment" in text(rerun(app))


def test_a_wrong_value_or_a_broken_file_gets_its_cause_and_cannot_run(app, write_experiment):
    _labelled(app.text_input, "limit").set_value("many")
    assert "limit must be a whole number" in text(rerun(app))
    assert app.button(key="start").disabled

    write_experiment("mine/adder", "def build(:")
    assert "adder.py:1: syntax error" in text(rerun(app))
    assert "Correct that file" in text(app)
    assert not app.info
    assert app.button(key="start").disabled


def test_the_form_outlasts_a_visit_to_another_page(app):
    _labelled(app.number_input, "row_count").set_value(9)
    rerun(rerun(app).switch_page(links.HISTORY))
    rerun(app.switch_page(links.RUN))
    assert _labelled(app.number_input, "row_count").value == 9


def test_a_read_only_app_can_neither_run_nor_save(app, lab, monkeypatch):
    lab.runs.count()  # a read-only app does not create its store
    monkeypatch.setenv("WORKBENCH_READ_ONLY", "1")
    assert "read-only" in text(rerun(app))
    assert app.button(key="start").disabled
    assert app.button(key="config-save").disabled


def test_a_sweep_shows_its_progress_and_goes_on_past_a_failed_point(app, eventually):
    app.multiselect(key="sweep-mine/adder").set_value(["loud"])
    rerun(app).text_input(key="sweep-mine/adder-loud").set_value("yes, maybe")
    assert "loud must be true or false" in text(rerun(app))

    app.text_input(key="sweep-mine/adder-loud").set_value("yes, no")
    press(rerun(app), "start")
    assert "of 2 points have ended" in app.get("progress")[0].proto.text
    eventually(lambda: not rerun(app).get("progress"))
    assert "**too** loud" in text(app)
    assert any("One call by wall" in chart.proto.spec for chart in app.get("vega_lite_chart"))


def _replace_box(app):
    return _labelled(app.checkbox, "Replace the config of this name")


def test_a_tick_of_replace_is_for_one_name_and_one_save(app, lab):
    for name in ("first", "second"):
        lab.catalogue.save_config(name, lab.catalogue.resolve("mine/adder", seed=7))
    app.text_input(key="config-name").set_value("first")
    _replace_box(rerun(app)).check()
    assert "Saved as" in text(press(app, "config-save"))
    assert not _replace_box(app).value

    _replace_box(app).check()
    rerun(app).text_input(key="config-name").set_value("second")
    assert "already a config" in text(press(app, "config-save"))
    assert [lab.catalogue.load_config(name).seed for name in ("first", "second")] == [0, 7]


def test_a_sweep_value_with_a_comma_is_saved_as_it_was_loaded(app, lab):
    toml = b'experiment = "mine/adder"\n[sweep]\ngate = ["a,b", "", " c"]\n'
    app.file_uploader(key="config-upload").set_value(("a.toml", toml, "application/toml"))
    press(rerun(app), "config-save")
    assert lab.catalogue.load_config("adder").sweep == {"gate": ["a,b", "", " c"]}


def test_a_second_press_of_run_starts_no_second_run(app, lab, tmp_path):
    _labelled(app.text_input, "gate").set_value(str(tmp_path / "never"))
    first = run_id(press(app, "start"))
    assert (run_id(press(app, "start")), lab.runs.count()) == (first, 1)


def test_a_reload_keeps_all_that_was_typed_and_the_address_holds_none_of_it(app):
    app.multiselect(key="sweep-mine/adder").set_value(["row_count"])
    rerun(app).text_input(key="sweep-mine/adder-row_count").set_value("3, 5, oops")
    app.text_input(key="label").set_value("my label")
    assert list(rerun(app).query_params) == ["draft"]

    reloaded = open_page(links.RUN, **app.query_params)

    assert reloaded.text_input(key="sweep-mine/adder-row_count").value == "3, 5, oops"
    assert (reloaded.text_input(key="label").value, reloaded.number_input(key="budget_s").value) == ("my label", 0.05)


def test_a_link_to_a_point_of_a_sweep_fills_the_form_with_the_sweep(lab):
    points = [item.run for item in bundle("crossover")]
    app = press(open_page(links.RUN, run=points[2].id), "config-save")
    assert lab.catalogue.load_config("elementwise_chain").sweep == {
        "links": [run.config.params["links"] for run in points]
    }
    assert "draft" not in app.query_params


def test_a_draft_holds_no_secret(write_experiment):
    write_experiment("gated", 'def build(api_token: str = "", note: str = ""): pass')
    app = open_page(links.RUN)
    rerun(app.selectbox(key="experiment").select("gated").run())
    for label in ("api_token", "note"):
        _labelled(app.text_input, label).set_value("hf_0123456789")
    reloaded = open_page(links.RUN, **rerun(app).query_params)
    assert [_labelled(reloaded.text_input, label).value for label in ("api_token", "note")] == ["", "hf_0123456789"]
