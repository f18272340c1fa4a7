"""What a new user comes to do, each from its first click to its result."""

import dataclasses
import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.browser.driving import enter, fits, fresh, pick, press, settle
from tests.formats.programs import SAMPLES
from tests.ui import demos
from workbench.analysis.words import microseconds
from workbench.formats.bundle import BundledRun

pytestmark = pytest.mark.browser


def _before_and_after(page):
    return page.get_by_test_id("stExpander").filter(has_text="Before and after")


def _cpu_config(lab, name, **settings):
    lab.catalogue.new_experiment(name, "cpu")
    return lab.catalogue.resolve(name, methods="wall", budget_s=0.05, **settings)


def _keep(lab, run_id, config, age, label=""):
    """A real recording, stored as an earlier run of this config."""
    recorded = demos.bundled(lab, demos.whole(lab))
    changes = {"name": config.experiment, "config": config, "label": label, "created_at": datetime.now(UTC) - age}
    return lab.runs.add(dataclasses.replace(recorded.run, id=run_id, sweep=None, **changes), recorded.events())


def test_the_first_screen_says_what_a_dropped_launch_is_and_why_the_clocks_miss_it(page, url, served_lab):
    run = demos.dropped(served_lab)
    page.set_viewport_size({"width": 1280, "height": 800})
    page.goto(url)

    expect(page.get_by_text("it runs once, there and then")).to_be_in_viewport()
    expect(page.get_by_text("every clock reports a speed-up")).to_be_in_viewport()
    expect(page.locator(".mark-rect path[stroke-dasharray='4,3']")).to_be_in_viewport()
    for timing in run.summary.timings:
        if timing.mode == "capture":
            expect(page.locator(".wb-table")).to_contain_text(microseconds(timing.median_us))
    fits(page)

    page.get_by_role("link", name="Compare it with the fixed graph").click()
    expect(page.get_by_role("row", name="wall B graph")).to_contain_text("untrusted")
    fits(page)


def test_an_experiment_from_a_template_is_configured_and_comes_back_after_a_restart(page, serve, user_folder):
    with serve() as url:
        page.goto(url)
        page.get_by_role("link", name="Start an experiment from a template").click()
        page.get_by_text("a step on CPU tensors, which needs no GPU").click()
        enter(page, "Name of the new experiment", "my_step")
        expect(page.locator(".wb-name")).to_have_text(["my_step"])
        expect(page.get_by_text(str(user_folder / "my_step.py"))).to_be_visible()
        expect(page.get_by_role("button", name="Create")).to_have_count(0)
        expect(page.locator(".st-key-start[data-stale=false] button")).to_be_enabled()

        enter(page, "rows", "48")
        press(page, "Save config")
        enter(page, "Name of the config", "fewer rows")
        page.get_by_role("button", name="Save", exact=True).click()
        expect(page.get_by_text("Saved as")).to_contain_text("fewer rows.toml")
        fits(page)
        page.goto("about:blank")

    with serve() as url:
        page.goto(f"{url}/run")
        pick(page, "Experiment", "my_step")
        expect(fresh(page).get_by_label("rows", exact=True)).to_have_value("64")
        expect(page.locator(".st-key-start[data-stale=false] button")).to_be_enabled()
        press(page, "Load config")
        pick(page, "Saved configs", "fewer rows")
        page.get_by_role("button", name="Load", exact=True).click()
        expect(fresh(page).get_by_label("rows", exact=True)).to_have_value("48")
        expect(page.locator(".st-key-start[data-stale=false] button")).to_be_enabled()
        fits(page)


def test_toggling_capture_sets_the_two_runs_side_by_side(page, url, served_lab):
    """Capture needs a GPU, so a recorded run is the one with it on."""
    on = _keep(served_lab, "on", _cpu_config(served_lab, "toggled"), timedelta(minutes=1))
    page.goto(f"{url}/run?run={on.id}")
    expect(fresh(page).locator(".wb-headline")).to_contain_text(on.summary.headline)

    page.get_by_text("Capture a CUDA graph").click()
    expect(fresh(page).get_by_role("combobox", name="Graph mode")).to_be_disabled()
    page.locator(".st-key-start button").click()

    pair = _before_and_after(page)
    expect(pair.locator(".wb-card", has_text="Capture off (this run)")).to_be_visible()
    expect(pair.locator(".wb-card", has_text="Capture on")).to_contain_text(on.summary.headline)
    (off,) = (each for each in served_lab.runs.find(name="toggled") if each.id != on.id)
    times = [t.median_us for t in (*off.summary.timings, *on.summary.timings) if t.method == "wall"]
    expect(pair.get_by_role("row", name="copies, by wall").locator("b")).to_have_text(
        [microseconds(times[0]), microseconds(times[-1])]
    )
    fits(page)


def test_last_weeks_run_is_found_among_hundreds_run_again_and_compared(page, url, served_lab, make_run):
    config, now = _cpu_config(served_lab, "weekly", graph="off"), datetime.now(UTC)
    _keep(served_lab, "old", config, timedelta(days=7), "before the rewrite")
    _keep(served_lab, "newer", config, timedelta(days=1))
    others = (make_run(label="nightly", created_at=now - timedelta(hours=hours)) for hours in range(300))
    served_lab.store.add([BundledRun.of(run, []) for run in others])
    path = served_lab.catalogue.experiment("weekly").path
    path.write_text(path.read_text().replace("torch.relu", "torch.tanh"))

    page.goto(f"{url}/history")
    expect(page.get_by_text(re.compile(r"^3\d\d runs, newest first"))).to_be_visible()
    pick(page, "Experiment", "weekly")
    expect(page.get_by_text("2 runs, newest first")).to_be_visible()
    enter(page, "Search", "rewrite")
    grid = page.get_by_test_id("stDataFrame")  # a canvas, so it is clicked by position
    expect(grid.locator("tbody tr")).to_have_count(1)
    settle(page)
    grid.click(position={"x": 16, "y": 52}, delay=100)
    press(page, "Run again")
    fits(page)
    press(page, "With the same settings")

    pair = _before_and_after(page)
    expect(pair.locator(".wb-card", has_text="before the rewrite")).to_be_visible()
    expect(pair).to_contain_text("The source of weekly changed between the runs")
    fits(page)
    pair.get_by_role("link", name="Compare them in full").click()
    expect(page.get_by_role("row", name="wall B eager")).to_contain_text(re.compile(r"× \(.*\)"))
    again = served_lab.runs.find(name="weekly")[0]
    assert page.url.endswith(f"/compare?run=old&run={again.id}")
    assert path.read_text() in served_lab.runs.recording(again.id).sources.values()
    fits(page)


def test_a_dropped_in_trace_gives_a_link_and_a_report_for_a_colleague(page, url, tmp_path):
    page.goto(f"{url}/import")
    page.locator("input[type=file]").set_input_files(SAMPLES / "cute_dropped.json.gz")
    expect(page.locator(".wb-card")).to_contain_text("Do not trust this graph")
    press(page, "Share")
    link = page.get_by_test_id("stCode").inner_text().strip()
    fits(page)
    with page.expect_download() as download:
        press(page, "Download the report")
    download.value.save_as(report := tmp_path / download.value.suggested_filename)

    page.goto(link)  # a new session, as the colleague's is
    expect(fresh(page).locator(".wb-headline")).to_contain_text("Do not trust this graph")
    expect(page.locator(".mark-rect path[stroke-dasharray='4,3']").first).to_be_visible()
    fits(page)
    page.context.set_offline(True)
    page.goto(report.as_uri())
    expect(page.locator("section .wb-card").first).to_contain_text("dropped-launch")
