"""The timeline's clicks, jumps and links in Chromium, on a run recorded on a real GPU."""

import pytest
from playwright.sync_api import expect

from tests.recorded import bundle
from tests.ui import demos

pytestmark = pytest.mark.browser

_TIMELINE = "[class*=st-key-timeline-] [data-testid=stVegaLiteChart]"
_GRAPH = "[class*=st-key-graph-] [data-testid=stVegaLiteChart]"


def test_a_reader_selects_jumps_searches_and_sends_the_view_to_a_colleague(page, url, served_lab):
    run = demos.dropped(served_lab)
    page.goto(f"{url}/result?run={run.id}&from=oops&pick=op-3")
    selected, ticks = page.locator(".wb-card:has(.wb-facts)"), page.locator(f"{_TIMELINE} .role-axis-label text")
    outline = page.locator(f"{_TIMELINE} .mark-rect path[stroke-dasharray='4,3']").first
    expect(outline).to_be_visible()
    expect(selected).to_have_count(0)

    outline.click(force=True)
    expect(selected).to_contain_text("Missing from replay")
    expect(selected).to_contain_text(f"attention_decode.py:{run.summary.findings[0].line}")
    expect(page.locator(f"{_TIMELINE} .mark-rect path[opacity='1']")).to_have_count(5)

    page.locator(f"{_GRAPH} .mark-rect path").first.click(force=True)
    expect(selected).to_contain_text("In the graph")
    kernel = selected.locator("b").inner_text()
    page.get_by_role("combobox", name="Go to finding").click()
    page.get_by_role("option", name="dropped-launch").click()
    expect(selected).to_contain_text("Dropped: ran during capture")
    page.get_by_text("GPU operations in view", exact=True).click()
    expect(page.locator("[class*=st-key-totals-] [data-testid=stDataFrame]")).to_be_visible()
    expect(selected).to_contain_text("Dropped: ran during capture")
    page.locator(f"{_TIMELINE} .mark-rect path").first.click(force=True)  # a panel's heading, which is no bar
    expect(selected).to_have_count(0)

    page.get_by_role("textbox", name="Find a kernel").fill(kernel)
    page.keyboard.press("Enter")
    expect(selected.locator("b")).to_have_text(kernel)
    expect(ticks.first).to_be_attached()
    before = ticks.all_text_contents()
    page.locator("[class*=st-key-timeline-][class*='-in '] button:visible").click()
    expect(ticks).not_to_have_text(before)
    expect(page.locator("[data-test-script-state=notRunning]")).to_be_attached()
    expect(ticks.first).to_be_attached()
    zoomed, details = ticks.all_text_contents(), selected.text_content()

    page.get_by_role("button", name="Share view").click()
    page.set_viewport_size({"width": 1280, "height": 600})
    page.goto(page.get_by_test_id("stPopoverBody").locator("pre code").inner_text())
    expect(ticks).to_have_text(zoomed)
    expect(selected).to_have_text(details)
    expect(page.get_by_role("textbox", name="Find a kernel")).to_have_value(kernel)
    expect(ticks.first).to_be_in_viewport()
    assert ticks.first.bounding_box()["y"] < selected.bounding_box()["y"], "the selection covers the ruler"


_BRIGHTEST_HEADING = """canvas => {
    const {data} = canvas.getContext("2d").getImageData(0, 46, 110, 28);
    return Math.max(...data.filter((_, at) => at % 4 == 0 && data[at + 3] > 200));
}"""


def test_a_real_model_is_legible_in_the_dark_theme_and_its_selection_stays_in_sight(page, url):
    page.emulate_media(color_scheme="dark")
    page.set_viewport_size({"width": 1280, "height": 700})
    page.goto(f"{url}/result?run={bundle('regions_resnet50')[0].run.id}")
    canvas = page.locator(f"{_TIMELINE} canvas")
    expect(canvas).to_be_visible()
    page.wait_for_function(f"canvas => ({_BRIGHTEST_HEADING})(canvas) > 100", arg=canvas.element_handle())

    page.get_by_role("textbox", name="Find a kernel").fill("calc_invstd")
    page.keyboard.press("Enter")
    selected = page.locator(".wb-card:has(.wb-facts)")
    expect(selected.locator("b")).to_have_text("batch_norm_calc_invstd")
    expect(selected).to_be_in_viewport()
