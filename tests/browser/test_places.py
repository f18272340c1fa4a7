"""The app keeps the reader's place, and says so when a link names what is not there."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.browser.driving import enter, fits, fresh, pick, press, settle
from tests.recorded import bundle
from tests.ui import demos
from workbench.formats.bundle import BundledRun
from workbench.records.config import Config
from workbench.records.demo import Demo, Step

pytestmark = pytest.mark.browser
_LEGEND_FITS = """() => { const chart = document.querySelector('svg.marks').getBoundingClientRect();
    return [...document.querySelectorAll('.role-legend-label text')].map(each => each.getBoundingClientRect())
        .every(label => label.right <= chart.right && label.bottom <= Math.min(chart.bottom, innerHeight)) }"""


def _tick(page, row):
    settle(page)
    page.get_by_test_id("stDataFrame").click(position={"x": 16, "y": 51 + 33 * row}, delay=100)  # it is a canvas


def test_regions_picker_follows_every_choice(page, url):
    page.goto(f"{url}/regions")
    for name in ("regions_gpt2", "regions_resnet50", "regions_blocks"):
        run_id = bundle(name)[0].run.id
        pick(page, re.compile("^Run$"), run_id, typed=run_id)
        expect(fresh(page).get_by_text(f"run {run_id}")).to_be_visible()
        expect(page).to_have_url(f"{url}/regions?run={run_id}")
        settle(page)


def test_history_keeps_its_filters_page_and_ticks_and_compare_offers_an_old_run(page, url, served_lab, make_run):
    config, now = Config(experiment="many", params={"reduce": "triton"}), datetime.now(UTC)
    runs = [
        make_run(name="many", config=config, label=f"Änderung {n}", created_at=now - timedelta(days=n))
        for n in range(110)
    ]
    served_lab.store.add([BundledRun.of(run, []) for run in (*runs, make_run())])
    cells = page.get_by_test_id("stDataFrame").locator("td")
    page.goto(f"{url}/history")
    enter(page, "Search", "änderung reduce=triton")
    expect(page.get_by_text("110 runs, newest first")).to_be_visible()
    _tick(page, 0)
    expect(page.get_by_text("1 ticked.")).to_be_visible()
    served_lab.runs.add(make_run(name="many", config=config, label="Änderung, new"), [])
    page.get_by_role("button", name="Page 3").click()
    expect(cells.filter(has_text=runs[99].id)).to_have_count(1)
    _tick(page, 0)
    expect(page.get_by_text("2 ticked, 1 not shown here.")).to_be_visible()

    page.reload()
    expect(cells.filter(has_text=runs[99].id)).to_have_count(1)
    page.get_by_role("link", name="Compare ticked runs").click()
    expect(page).to_have_url(f"{url}/compare?run={runs[99].id}&run={runs[0].id}")
    pick(page, "Runs to compare", runs[109].id, typed=runs[109].id)
    expect(page.get_by_text("C · many · Änderung 109.")).to_be_visible()
    page.go_back()
    expect(page.get_by_text("C · many")).to_have_count(0)
    page.go_back()
    expect(page.get_by_text("111 runs, newest first. 2 ticked, 1 not shown here.")).to_be_visible()
    expect(page.get_by_role("textbox", name="Search")).to_have_value("änderung reduce=triton")
    expect(cells.filter(has_text=runs[99].id)).to_have_count(1)


def test_a_deleted_baseline_is_still_missed_after_a_reload(page, url, served_lab):
    page.goto(f"{url}/compare?run=gone&run={demos.whole(served_lab).id}")
    expect(page.get_by_text("Times", exact=True)).to_be_visible()
    page.reload()
    expect(page.locator(".wb-card.wb-bad")).to_contain_text(re.compile("no run 'gone'.*baseline"))


@pytest.mark.parametrize("size", [(1280, 720), (720, 800)], ids=str)
def test_the_first_screen_has_the_whole_legend_and_in_a_wide_window_the_line_and_the_fix(page, url, size):
    page.set_viewport_size({"width": size[0], "height": size[1]})
    page.goto(url)
    expect(page.locator(".role-legend-label", has_text="Missing from replay")).to_be_visible()
    page.wait_for_function(_LEGEND_FITS)
    if size[0] == 1280:
        expect(page.locator(".wb-culprit")).to_be_in_viewport(ratio=1)
        expect(page.locator(".wb-prose", has_text="Fix:")).to_be_in_viewport(ratio=1)
    fits(page)


def test_a_demo_is_corrected_with_another_run_and_played_by_its_link(page, url, served_lab):
    run, other = demos.whole(served_lab), demos.dropped(served_lab)
    step = Step(view="checks", run=run.id, text="Two things,\nwrapped:\n- one\n- two")
    first = served_lab.demos.save(Demo(title="Mine", steps=[step]))
    page.goto(f"{url}/demos?demo={first}")
    expect(page.locator(".wb-paragraph")).to_have_js_property("innerText", "Two things, wrapped:\n- one\n- two")
    page.get_by_role("link", name="Edit a copy").click()
    pick(page, "Add another run", other.id, typed=other.id)
    expect(page.get_by_text(re.compile(f"^Run 2: .*{other.id}"))).to_be_visible()
    press(page, "Add a step")
    expect(fresh(page).get_by_role("combobox", name="View")).to_have_count(2)
    page.get_by_role("combobox", name="View").last.click()
    page.get_by_role("option", name="compare").click()
    expect(page.get_by_role("combobox", name="Baseline")).to_be_visible()
    press(page, "Save and play")

    press(page, "Next")
    expect(page.get_by_text("Settings that differ")).to_be_visible()
    press(page, "Link")
    expect(page.get_by_test_id("stPopoverBody").locator("pre")).to_contain_text(
        re.compile(r"/demos\?demo=mine-\w+&step=2")
    )
    page.keyboard.press("Escape")
    page.get_by_role("link", name="All demos").click()
    expect(page.locator(".wb-headline", has_text="Mine")).to_have_count(1)
    page.get_by_role("link", name="Play that one").click()
    expect(page).to_have_url(f"{url}/demos?demo={first}")
    expect(page.get_by_role("link", name="There is a later version")).to_be_visible()


def test_regions_draws_the_branches_and_their_critical_path(page, url):
    page.goto(f"{url}/regions?run={bundle('regions_resnet50')[0].run.id}")
    expect(page.get_by_text("The critical path holds")).to_be_visible()
    expect(page.get_by_text("Stream 2", exact=True)).to_be_visible()
    assert page.locator('path[aria-label*="kind: critical path"]').count() > 100
