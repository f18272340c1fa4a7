"""A plain program from the Run page, and from the config that it saves, on the stand-in driver."""

import pytest
import streamlit as st

import workbench
from tests.ui.driving import open_page, press, rerun, run_id, text, while_running
from workbench.jobs import gpu
from workbench.records.events import Intent
from workbench.ui.shell import links

PROGRAM = '''
    """Serves *one* request."""
    import sys
    from driver import *

    print(sys.argv[1:])
    start()
    buffer = allocate()
    with capture() as replay:
        launch(buffer)
        launch(buffer, STREAM if "fixed" in sys.argv else 0)
    replay()
'''


@pytest.fixture
def app(watch, write_experiment, monkeypatch):
    monkeypatch.setattr(gpu, "gpu_problem", lambda with_torch=True: "No torch for a GPU." if with_torch else None)
    write_experiment("mine/serve", PROGRAM)
    app = open_page(links.RUN)
    app.selectbox(key="experiment").select("mine/serve")
    yield rerun(app)
    st.cache_resource.clear()


def form_of(app):
    arguments, verify = app.text_input(key="arguments-mine/serve"), app.toggle(key="verify-mine/serve")
    return app.selectbox(key="experiment").value, arguments.value, verify.value


def test_a_program_is_watched_with_its_arguments_and_a_link_gives_them_back(app, lab):
    assert "Serves *one* request." in text(app)
    app.text_input(key="arguments-mine/serve").set_value("-c 'two words' '$(date);'")
    app.toggle(key="verify-mine/serve").set_value(True)
    list(while_running(press(rerun(app), "start")))

    run = lab.runs.get(run_id(app))
    assert (run.summary.verdict, run.summary.findings[0].line) == ("unsound", 10)
    assert "dropped-launch" in text(app)
    assert "['-c', 'two words', '$(date);']" in lab.runs.log(run.id)
    assert lab.runs.recording(run.id).last(Intent).verify
    assert form_of(open_page(links.RUN, run=run.id)) == ("mine/serve", "-c 'two words' '$(date);'", True)


def test_a_saved_config_fills_the_form_and_runs_from_python(app):
    app.text_input(key="arguments-mine/serve").set_value("fixed")
    press(rerun(app), "config-save")

    other = open_page(links.RUN)
    other.selectbox(key="config-saved").select("serve")
    assert form_of(press(rerun(other), "config-load")) == ("mine/serve", "fixed", False)
    assert workbench.run("serve.toml").verdict == "no-fault-seen"


def test_an_open_quote_is_named_and_nothing_can_start(app):
    app.text_input(key="arguments-mine/serve").set_value("'open")

    assert "no closing quotation" in text(rerun(app))
    assert app.button(key="start").disabled


@pytest.mark.parametrize(("typed", "kept"), [("--steps 3", "--steps 3"), ("--hf-token abcdefgh12", "")])
def test_a_reload_keeps_the_arguments_unless_they_hold_a_secret(app, typed, kept):
    app.text_input(key="arguments-mine/serve").set_value(typed)

    assert form_of(open_page(links.RUN, **rerun(app).query_params)) == ("mine/serve", kept, False)
