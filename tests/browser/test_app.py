"""The app in Chromium, on runs recorded on a real GPU."""

import dataclasses
import re

import pytest
from playwright.sync_api import expect

from tests.ui import demos
from workbench.records.events import Rows
from workbench.records.recording import decode

pytestmark = pytest.mark.browser


def _timeline(page):
    return page.locator("[class*=st-key-timeline-] [data-testid=stVegaLiteChart]")


def _outlines(page):
    return _timeline(page).locator(".mark-rect path[stroke-dasharray='4,3']")


def _ticks(page):
    return _timeline(page).locator(".role-axis-label text")


def _expect_ticks(page, labels):
    """In any order: Vega keeps the nodes of ticks that outlast a zoom, and adds the others after them."""
    one_of = re.compile(f"^({'|'.join(map(re.escape, labels))})$")
    expect(_ticks(page)).to_have_text([one_of] * len(labels))


def _zoom_in(page):
    """Returns the axis labels once the server has the new range too."""
    count = page.get_by_text("host calls and GPU operations in view")
    expect(_ticks(page).first).to_be_attached()
    before = count.inner_text()
    _timeline(page).hover(position={"x": 200, "y": 76})
    page.keyboard.down("Control")
    page.mouse.wheel(0, -3000)
    page.keyboard.up("Control")
    expect(count).not_to_have_text(before)
    expect(_ticks(page).first).to_be_attached()
    return _ticks(page).all_text_contents()


def test_a_newcomer_opens_the_demo_and_hovers_over_the_missing_kernel(page, url, served_lab):
    run = demos.dropped(served_lab)
    page.goto(url)
    expect(page.get_by_text(f"Recorded on {run.environment.gpu}").first).to_be_visible()
    page.get_by_role("link", name="Open this run").click()

    expect(page).to_have_url(f"{url}/result?run={run.id}")
    expect(page.locator(".wb-headline")).to_contain_text(run.summary.headline)
    expect(_outlines(page)).to_have_count(3)
    _outlines(page).first.hover(force=True)
    expect(page.locator("#vg-tooltip-element")).to_contain_text("Missing from replay")
    expect(page.locator("#vg-tooltip-element")).to_contain_text(f"attention_decode.py:{run.summary.findings[0].line}")


def test_a_deep_link_to_a_fresh_server_opens_the_run_inside_the_app(page, lab, fresh_url):
    (run,) = lab.exchange.import_file(lab.exchange.export([demos.with_prologue(lab).id], "bundle"))
    label = "<b>bold</b> **bold** www.example.invalid"
    lab.runs.annotate(run.id, label=label)
    page.goto(f"{fresh_url}/result?run={run.id}")

    expect(page.locator(".wb-headline")).to_contain_text(run.summary.headline)
    expect(page.locator(".wb-name")).to_have_text(f"{run.name} · {label}")
    expect(page.locator(".wb-name *")).to_have_count(0)
    expect(_timeline(page).get_by_text("Replay prologue")).to_be_visible()
    expect(page.get_by_role("link", name="History")).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_the_timeline_grows_and_keeps_its_zoom_while_a_recording_streams_in(page, url, served_lab):
    store, demo = served_lab.store, demos.bundled(served_lab, demos.dropped(served_lab))
    run = dataclasses.replace(demo.run, id="streamed", sweep=None, status="queued", finished_at=None)
    first_rows = next(at for at, event in enumerate(map(decode, demo.chunks)) if isinstance(event, Rows) and event.ops)
    store.create(run)
    store.start(run.id)
    page.goto(f"{url}/?run={run.id}")
    expect(page.get_by_text("The timeline will fill in here")).to_be_visible()

    store.append(run.id, demo.chunks[: first_rows + 1])
    expect(_timeline(page).get_by_text("Eager call")).to_be_visible()
    expect(_outlines(page)).to_have_count(0)
    zoomed = _zoom_in(page)

    store.append(run.id, demo.chunks[first_rows + 1 :])
    expect(_outlines(page)).to_have_count(3)
    expect(page.get_by_role("button", name="Cancel")).to_be_visible()
    _expect_ticks(page, zoomed)

    store.finish(run.id)
    expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
    expect(page.locator(".wb-headline")).to_contain_text(["Do not trust this graph"])
    _expect_ticks(page, zoomed)
    page.get_by_role("button", name="Reset zoom").click()
    assert "0" not in zoomed
    expect(_ticks(page).filter(has_text=re.compile("^0$"))).to_have_count(1)


def test_runs_ticked_in_the_history_are_compared_and_a_row_opens_its_run(page, url, served_lab):
    ids = [demos.whole(served_lab).id, demos.with_prologue(served_lab).id]
    for run in served_lab.exchange.import_file(served_lab.exchange.export(ids, "bundle")):
        served_lab.runs.annotate(run.id, label="ticked")
    page.goto(f"{url}/history")
    page.get_by_role("textbox", name="Search").fill("ticked")
    page.keyboard.press("Enter")
    expect(page.get_by_text("2 runs, newest first")).to_be_visible()
    grid = page.get_by_test_id("stDataFrame")  # a canvas, so it is clicked by position
    expect(grid.locator("td", has_text="ticked")).to_have_count(2)
    grid.click(position={"x": 16, "y": 16}, delay=100)
    compare = page.get_by_role("link", name="Compare ticked runs")
    expect(compare).to_have_attribute("href", re.compile("run=.*run="))
    compare.click()
    expect(page.get_by_text("B graph", exact=True).first).to_be_visible()
    assert all(run_id in page.url for run_id in ids)

    page.get_by_role("link", name="History").click()
    expect(grid.locator("td", has_text="ticked")).to_have_count(2)
    grid.click(position={"x": 62, "y": 50}, delay=100)
    expect(page).to_have_url(re.compile(f"/result\\?run=({'|'.join(ids)})"))


def test_a_config_is_downloaded_as_the_form_has_it(page, url, served_lab):
    page.goto(f"{url}/run")
    page.get_by_text("Capture a CUDA graph").click()
    page.get_by_role("button", name="Save config").click()
    expect(page.locator("[data-test-script-state=notRunning]")).to_be_attached()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    config = served_lab.catalogue.parse_config(download.value.path().read_bytes())
    assert (config.experiment, config.graph) == ("kernels/attention_decode", "off")
