"""The Import page, the export menu, and the HTML report as its reader sees it."""

import gzip
import json
import re

import pytest
from playwright.sync_api import expect

from tests.formats.programs import SAMPLES, Program, counts, summary_of
from workbench.formats.importing import read_file
from workbench.records.events import Samples, Source

pytestmark = pytest.mark.browser
MARKUP = '</text></svg></pre><img src="http://127.0.0.1:9/x"><script>'


def open_report(page, path, data):
    """With the browser offline. Gives the addresses that the page asked for."""
    asked = []
    path.write_bytes(data)
    page.context.set_offline(True)
    page.on("request", lambda request: asked.append(request.url))
    page.goto(path.as_uri())
    return asked


def test_a_trace_is_uploaded_opened_and_exported(page, url, served_lab):
    data = (SAMPLES / "cute_dropped.json.gz").read_bytes()
    files = {"*cute*.json.gz": data, "cut.json": gzip.decompress(data)[:9000]}
    page.goto(f"{url}/import")

    page.get_by_text("Traces that are dropped together").click()
    uploads = [{"name": name, "mimeType": "application/json", "buffer": content} for name, content in files.items()]
    page.locator("input[type=file]").set_input_files(uploads)

    expect(page.locator(".wb-card", has_text="*cute*.json.gz")).to_contain_text("Do not trust this graph")
    expect(page.locator(".wb-card", has_text="cut.json:")).to_contain_text("cut short")
    assert served_lab.runs.count() == 1
    page.get_by_role("link", name="Open").click()
    page.get_by_role("button", name="Export").click()
    expect(page.get_by_text("your source code").first).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="Chrome trace").click()
    assert counts(summary_of(download.value.path())) == (5, 5, 0, 1)


def test_the_report_draws_its_charts_offline(page, lab, make_run, tmp_path):
    (traced,) = read_file(SAMPLES / "cute_dropped.json.gz", "trace")
    run = lab.runs.add(
        make_run(), [*traced.events(), Samples("capture", "cupti", [1.0, 1.1, 1.2]), Samples("eager", "cupti", [2.0])]
    )

    asked = open_report(page, tmp_path / "report.html", lab.exchange.export([run.id], "html"))

    assert asked == [page.url]
    expect(page.locator(".wb-headline")).to_contain_text(run.summary.headline)
    expect(page.locator("section .wb-card").first).to_contain_text("dropped-launch")
    expect(page.get_by_text("Traced:").locator("..")).to_contain_text(
        "5 operations inside graphs, 0 prologue kernels, 1 dropped"
    )
    timeline, times = page.locator("figure svg").all()
    expect(timeline).to_contain_text("Missing from replay")
    expect(times).to_contain_text("untrusted")
    bars = timeline.locator(".mark-rect path[stroke='#ef4444']").all()
    assert len(bars) >= 4 and all(bar.bounding_box()["width"] > 0 for bar in bars)


def test_names_and_source_stay_text_in_the_report(page, lab, make_run, tmp_path):
    program = Program("( n").call("cudaLaunchKernel", [{"name": "<img src=x> & co"}]).do(")")
    program.call("cudaGraphLaunch", [{"name": MARKUP}])
    (item,) = read_file(program.chrome(), "trace")
    events = [*item.events(), Source(MARKUP, MARKUP), Samples(MARKUP, MARKUP, [1.0]), Samples("eager", "wall", [1.0])]
    run = lab.runs.add(make_run(name=MARKUP, label=MARKUP, notes=MARKUP), events, MARKUP)

    asked = open_report(page, tmp_path / "report.html", lab.exchange.export([run.id], "html"))

    assert (asked, page.locator("img, script").count()) == ([page.url], 0)
    expect(page.locator("h1")).to_contain_text(MARKUP)
    expect(page.locator("figure svg").last).to_contain_text(MARKUP)


def test_ranks_that_are_dropped_together_are_one_run_whose_rows_lead_into_the_timeline(page, url):
    program = Program()
    for _ in range(3):
        with program.inside("forward"):
            program.do("K")
        program.do("M K S")
    documents = (program.document() | {"distributedInfo": {"rank": rank}} for rank in (0, 1))
    page.goto(f"{url}/import")

    page.locator("input[type=file]").set_input_files(
        [
            {"name": f"rank{rank}.json", "mimeType": "application/json", "buffer": json.dumps(document).encode()}
            for rank, document in enumerate(documents)
        ]
    )

    expect(page.locator(".wb-card")).to_contain_text("rank0.json and 1 more")
    page.get_by_role("link", name="Open").click()
    expect(page.get_by_text("found by the repeating sequence")).to_be_visible()
    page.get_by_role("combobox", name="One step is").click()
    page.get_by_role("option", name="forward").click()
    expect(page.get_by_text("found by the range forward")).to_be_visible()
    page.get_by_role("link", name="scale").last.click()
    expect(page).to_have_url(re.compile("range=forward.*pick=op-"))
    expect(page.get_by_role("heading", name="Timeline")).to_be_in_viewport()
