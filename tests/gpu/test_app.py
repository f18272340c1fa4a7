"""The Run page on a real GPU."""

import pytest
import streamlit as st

from tests.ui.driving import marks, open_page, press, rerun, run_id, text, while_running
from workbench.analysis.timeline import Paint
from workbench.lab import Lab
from workbench.ui.shell import links

pytestmark = pytest.mark.gpu


@pytest.fixture
def app(store_path):
    yield open_page(links.RUN)
    st.cache_resource.clear()  # closes the app's Lab, whose ready process would share the GPU with later tests


def test_pressing_run_shows_a_timeline_before_the_end_and_then_the_verdict(app):
    app.selectbox(key="experiment").select("kernels/tiny_dropout")
    press(rerun(app), "start")

    partial = [len(marks(page)) for page in while_running(app)]

    with Lab() as lab:
        run = lab.runs.get(run_id(app))
        assert (run.status, run.summary.verdict) == ("done", "sound"), lab.runs.log(run.id)
    assert any(partial), f"no marks in {len(partial)} refreshes while it ran"
    assert run.summary.headline in text(app)
    assert "replay-prologue" in text(app)
    assert {Paint.EAGER, Paint.CAPTURED, Paint.IN_GRAPH, Paint.PROLOGUE} <= set(marks(app)["paint"])
    assert all(method in text(app) for method in ("cupti", "event", "wall"))


@pytest.mark.parametrize(("arguments", "verdict"), [("", "unsound"), ("fixed", "sound")])
def test_a_plain_program_is_verified_with_its_arguments(app, arguments, verdict):
    app.selectbox(key="experiment").select("programs/two_workers")
    rerun(app).text_input(key="arguments-programs/two_workers").set_value(arguments)
    app.toggle(key="verify-programs/two_workers").set_value(True)

    list(while_running(press(rerun(app), "start")))

    with Lab() as lab:
        run = lab.runs.get(run_id(app))
        assert (run.status, run.summary.verdict) == ("done", verdict), (run.summary, lab.runs.log(run.id))
    assert run.summary.headline in text(app)
