"""Nothing that was typed is lost to a second tab, a reload or a double click."""

import dataclasses
import re

import pytest
from playwright.sync_api import expect

from tests.browser.driving import fresh, press, settle
from tests.ui import demos
from workbench.formats.bundle import BundledRun, write_bundle

pytestmark = pytest.mark.browser


def _notes(page, link):
    page.goto(link)
    page.get_by_role("tab", name="Label and notes").click()
    return page.get_by_role("textbox", name="Notes")


def test_two_tabs_that_save_notes_on_one_run_lose_neither_text(page, url, served_lab, make_run):
    run, other = served_lab.runs.add(make_run(), []), page.context.new_page()
    first, second = (_notes(tab, f"{url}/result?run={run.id}") for tab in (page, other))
    expect(second).to_be_visible()
    first.fill("From the first tab.")
    press(page, "Save label and notes")
    expect(page.get_by_text("Saved.", exact=True)).to_be_visible()

    second.fill("From the second tab.")
    expect(other.locator(".wb-card", has_text="changed elsewhere")).to_contain_text("From the first tab.")
    expect(other).to_have_url(re.compile("draft="))
    expect(_notes(other, other.url)).to_have_value("From the second tab.")
    assert served_lab.runs.get(run.id).notes == "From the first tab."
    press(other, "Keep both")
    expect(other.get_by_text("Saved.", exact=True)).to_be_visible()
    assert served_lab.runs.get(run.id).notes == "From the first tab.\n\nFrom the second tab."
    expect(second).to_have_value(served_lab.runs.get(run.id).notes)


def test_a_demo_draft_outlasts_a_double_click_and_a_reload(page, url, served_lab):
    page.goto(f"{url}/demos?run={demos.whole(served_lab).id}")
    steps = fresh(page).get_by_role("textbox", name="What to look at")
    expect(steps).to_have_count(3)
    steps.nth(1).fill("Typed, and never left.")
    page.get_by_role("button", name="Remove").first.dblclick(delay=150)
    expect(steps).to_have_count(2)
    steps.nth(1).fill("Still being typed")
    expect(page.get_by_text("Press Ctrl+Enter to apply")).to_have_count(0)
    settle(page)
    page.reload()

    expect(steps.nth(0)).to_have_value("Typed, and never left.")
    expect(steps.nth(1)).to_have_value("Still being typed")
    press(page, "Put the removed step back")
    expect(steps).to_have_count(3)


def test_a_double_click_on_run_starts_one_run(page, url, served_lab):
    served_lab.catalogue.new_experiment("twice", "cpu")
    config = served_lab.catalogue.resolve("twice", graph="off", methods="wall", budget_s=0.01)
    served_lab.runs.add(dataclasses.replace(demos.whole(served_lab), id="like", sweep=None, config=config), [])
    page.goto(f"{url}/run?before=like")
    page.locator(".st-key-start[data-stale=false] button:enabled").dblclick(delay=100)
    expect(page.get_by_role("button", name="Cancel")).to_be_visible()
    assert served_lab.runs.count(name="twice") == 1


def test_a_bundle_that_is_uploaded_again_says_what_was_there(page, url, served_lab, make_run):
    run = served_lab.runs.add(make_run(), [])
    data = write_bundle([BundledRun(dataclasses.replace(run, notes="New."), [])])
    page.goto(f"{url}/import")
    page.locator("input[type=file]").set_input_files({"name": "a.wbz", "mimeType": "application/zip", "buffer": data})
    expect(page.locator(".wb-card")).to_contain_text("was already here. The file's notes were added to it.")
