"""Running a run again, and the earlier run that it is set beside."""

import dataclasses
from datetime import UTC, date, datetime, timedelta

import pytest

from tests.ui import demos
from tests.ui.driving import open_page, rerun, text
from workbench.lab.pairs import earlier_run
from workbench.records.config import GRAPH_MODES, Config
from workbench.store import rows
from workbench.ui.shell import links

_MONDAY = datetime(2026, 12, 14, 12, tzinfo=UTC)


@pytest.fixture
def keep(lab):
    """Stores a recorded run under another id, on another day, and with other settings."""

    def copy(recorded, run_id, day, status="done", **settings):
        item = demos.bundled(lab, recorded)
        changes = {"id": run_id, "sweep": None, "status": status, "created_at": _MONDAY + timedelta(days=day)}
        run = dataclasses.replace(item.run, **changes, config=item.run.config.model_copy(update=settings))
        return lab.runs.add(run, item.events())

    return copy


def test_the_earlier_run_is_the_last_that_finished_with_the_same_parameters(lab, keep):
    whole = demos.whole(lab)
    first, other = keep(whole, "first", 0), keep(whole, "other", 1, params={"heads": 1})
    keep(whole, "failed", 2, "failed")
    last = keep(whole, "last", 3)
    assert [earlier_run(lab.runs, run) for run in (first, other, last, whole)] == [None, first, first, None]


def test_an_unsound_run_gets_no_ratio_to_the_run_before_it(lab, keep):
    keep(demos.whole(lab), "before", 0)
    keep(demos.dropped(lab), "after", 1)
    pair = text(open_page(links.RESULT, run="after", before="before")).partition("Before")[2].partition("Fix:")[0]
    assert "untrusted" in pair
    assert "×" not in pair.partition("Time ÷ before")[2].partition("dropped-launch")[0]


def test_a_run_that_names_a_path_cannot_be_run_from_the_browser(lab, make_run, write_experiment):
    config = Config(experiment=str(write_experiment("_hidden", "def build(): pass")), graph="off", methods=("wall",))
    run = lab.runs.add(make_run(kind="experiment", config=config), [])
    app = open_page(links.RESULT, run=run.id)
    assert f"workbench rerun {run.id}" in text(app)
    assert not [button for button in app.button if (button.key or "").startswith("again")]


def test_history_filters_by_days_and_by_status(lab, keep, monkeypatch):
    whole = demos.whole(lab)
    for day, status in enumerate(("done", "done", "failed", "done")):
        monkeypatch.setattr(rows, "now", lambda day=day: (_MONDAY + timedelta(days=day)).replace(tzinfo=None))
        keep(whole, f"day{day}", 0, status)
    app = open_page(links.HISTORY)
    app.date_input(key="filter-days").set_value((date(2026, 12, 15), date(2026, 12, 16)))
    assert list(rerun(app).dataframe[0].value["Id"]) == ["day2", "day1"]
    app.selectbox(key="filter-result").select("failed")
    assert list(rerun(app).dataframe[0].value["Id"]) == ["day2"]


def test_the_form_offers_every_graph_mode(lab):
    app, saved = open_page(links.RUN), []
    for mode in GRAPH_MODES:
        app.toggle(key="capture").set_value(mode != "off")
        if mode != "off":
            rerun(app).selectbox(key="graph-mode").select(mode)
        app.text_input(key="config-name").set_value(mode)
        app.button(key="config-save").click()
        rerun(app)
        saved.append(lab.catalogue.load_config(mode).graph)
    assert tuple(saved) == GRAPH_MODES


def test_before_and_after_leads_with_the_time_that_the_verdict_gives(lab, keep):
    run = keep(demos.whole(lab), "after", 1)
    keep(demos.whole(lab), "before", 0)
    whole_us = next(
        each.with_copies_us
        for each in lab.runs.compare([run.id]).readings
        if each.with_copies_us and each.timing.method == "wall"
    )
    pair = text(open_page(links.RESULT, run="after", before="before")).partition("A whole call, by wall")[2]
    assert pair.split()[0] == f"{whole_us:.1f}"
    assert f"{whole_us:.1f}" in run.summary.headline


def test_a_masked_secret_is_asked_for_before_running_again(lab, make_run, write_experiment):
    write_experiment("private", "def build(api_token: str = ''): pass")
    config = Config(experiment="private", graph="off", methods=("wall",), params={"api_token": "again-0123456"})
    app = open_page(links.RESULT, run=lab.runs.add(make_run(kind="experiment", config=config), []).id)
    assert app.button(key="again-0").disabled
    app.text_input(key="again-secret-api_token").input("typed")
    assert not rerun(app).button(key="again-0").disabled
