"""Every shipped run, in the terminal, a notebook, the report and on its page, says what its view says."""

import csv
import html
import io
import re

import pytest
import streamlit as st
from typer.testing import CliRunner

import workbench
from tests.formats.test_exports import hostile_run
from tests.recorded import bundle
from tests.ui import demos
from tests.ui.driving import open_page, rerun, text
from workbench.analysis.words import microseconds
from workbench.api import display
from workbench.cli import console
from workbench.cli.main import app as cli
from workbench.formats.exports import report
from workbench.formats.rendering.markup import Html
from workbench.records.config import Config
from workbench.records.events import Intent, Samples
from workbench.ui.result import page
from workbench.ui.shell import blocks as page_blocks
from workbench.ui.shell import links
from workbench.views import words
from workbench.views.blocks import Bullets, Card, Table, Text, walk
from workbench.views.comparison import SideBySide, comparison_view
from workbench.views.run import run_view
from workbench.views.sweep import sweep


@pytest.fixture
def undrawn(lab, monkeypatch):
    """Pictures take most of the time, and have tests of their own."""
    monkeypatch.setattr(report, "_draw", lambda *_: Html())
    monkeypatch.setattr(display, "_live", lambda _: Html())
    monkeypatch.setattr(page, "show_timeline", lambda *_: None)
    monkeypatch.setattr(page_blocks, "drawing", lambda _: None)
    monkeypatch.setattr(st, "altair_chart", lambda *_, **__: None)
    monkeypatch.setattr(console, "_PIPED_WIDTH", 1000)
    yield
    st.cache_resource.clear()


def squeezed(words):
    return re.sub(r"[\s`]", "", words)


def read(markup):
    return html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", " ", markup, flags=re.S))


def terminal(*arguments):
    return CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout


def statements(view):
    """Each sentence of the view, and each row of its tables."""
    for block in walk([*view.lead, *(block for section in view.sections for block in section.blocks)]):
        if isinstance(block, Card):
            yield from (block.word, block.title, block.text)
        elif isinstance(block, Text):
            yield block.lead + block.text
        elif isinstance(block, Bullets):
            yield from block.items
        elif isinstance(block, Table):
            for row in block.rows[: block.shown]:
                helped = any(getattr(cell, "help", "") for cell in row)  # which the terminal leaves out
                yield from ("".join(map(str, part)) for part in ((row[:1], row[1:]) if helped else (row,)))


def expect_in_all(expected, **faces):
    for face, shown in faces.items():
        shown = squeezed(shown)
        assert [each for each in expected if squeezed(each) not in shown] == [], face


def test_every_shipped_run_has_the_same_verdict_settings_and_figures_in_every_face(lab, undrawn):
    app = open_page(links.RESULT)
    twins = [run for each in lab.runs.gallery().values() for run in (each.broken, each.repaired)]
    for run in (*lab.runs.recorded(), *twins):
        subject, result = lab.runs.subject(run), workbench.show(run.id)
        own = [
            words.outcome(run).text,
            run.summary.headline,
            run.environment.gpu,
            *(f.fix for f in run.summary.findings),
        ]
        own += [f"{name}={words.as_typed(value)}" for name, value in run.config.params.items()] if run.config else []
        own += [f"graph={run.config.graph}"] if run.config else []
        times_us = [us for each in subject.readings for us in (each.timing.median_us, each.with_copies_us) if us]
        app.query_params["run"] = run.id
        expect_in_all(
            [*own, *map(microseconds, times_us), *statements(run_view(subject))],
            terminal=terminal("show", run.id),
            printed=repr(result),
            notebook=read(result._repr_html_()),
            report=read(lab.exchange.export([run.id], "html").decode()),
            page=text(rerun(app)),
        )


def test_a_comparison_is_the_same_in_every_face_and_a_report_of_several_is_titled_for_all(lab, undrawn):
    runs = [demos.whole(lab), demos.dropped(lab), demos.with_prologue(lab)]
    ids = [run.id for run in runs]
    exported = lab.exchange.export(ids, "html").decode()
    expect_in_all(
        list(statements(comparison_view(SideBySide(runs, lab.runs.compare(ids))))),
        terminal=terminal("compare", *ids),
        notebook=read(workbench.compare(ids)._repr_html_()),
        report=read(exported),
        page=text(open_page(links.COMPARE, run=ids)),
    )
    assert "<title>3 runs of kernels/attention_decode and kernels/tiny_dropout</title>" in exported


def test_the_time_with_input_copies_and_its_ratio_are_in_the_report_the_csv_and_the_dataframe(lab, undrawn):
    run = demos.with_prologue(lab)
    (ratio,) = re.findall(r"By wall: ([\d.]+)×", " ".join(line for f in run.summary.findings for line in f.evidence))
    rows = csv.DictReader(io.StringIO(lab.exchange.export([run.id], "csv").decode()))
    (row,) = (row for row in rows if (row["mode"], row["method"]) == ("capture", "wall"))
    frame = workbench.show(run.id).timings.query("mode == 'capture' and method == 'wall'")

    assert f"{microseconds(float(row['with_copies_us']))} a call with its copies" in run.summary.headline
    assert f"{1 / float(row['speedup_with_copies']):.2f}" == ratio
    assert frame.with_copies_us.item() == float(row["with_copies_us"]) and "graph=capture" in row["settings"]
    shown = read(lab.exchange.export([run.id], "html").decode())
    assert f"{ratio}× slower" in shown and "mostly floor" in shown


def test_a_calibration_and_a_plan_are_shown_and_an_untrusted_time_enters_no_ratio(lab):
    calibration = terminal("show", lab.runs.calibration().id)
    assert calibration.startswith("calibration: ") and "no graph" not in calibration + terminal("list", "--recorded")
    assert re.search(r"within 10%, believe `cupti`[^;]* at any length; .*`event`", " ".join(calibration.split()))
    assert "Runs the graph of Region 2" in repr(workbench.show(bundle("regions_blocks")[1].run.id))
    (table, *_) = run_view(lab.runs.subject(demos.dropped(lab))).blocks_of("times")
    cells = [str(cell) for row in table.rows for cell in row]
    assert not [cell for cell in cells if "×" in cell or "÷" in cell]
    assert sum("untrusted" in cell for cell in cells) > len(table.rows), "the times with copies are marked too"


@pytest.mark.parametrize("name", ["calibration", "regions_blocks", "crossover"])
def test_a_report_draws_each_kind_of_chart(lab, name):
    ids = [item.run.id for item in bundle(name)][:2]
    axis = {"calibration": "True length of the kernel", "regions_blocks": "Operator, in order", "crossover": "links"}
    assert re.search(
        rf"<text[^>]*>{axis[name]}", lab.exchange.export(ids[: 1 + (name == "crossover")], "html").decode()
    )


def test_a_sweep_with_no_graph_does_not_speak_of_one(lab, make_run):
    configs = (Config(experiment="a", graph="off", params={"rows": rows}) for rows in (1, 2))
    events = [Intent("experiment", "off"), Samples("eager", "wall", [1.0] * 9)]
    points = [lab.runs.add(make_run(config=config, sweep="s"), events) for config in configs]
    app = open_page(links.RESULT, run=points[0].id)
    section = sweep(points, [lab.runs.recording(run.id) for run in points])
    assert section.title == "The sweep over rows" == app.expander[0].label
    (chart,) = app.get("vega_lite_chart")
    assert '"graph"' not in chart.proto.spec and '"format": ",d"' in chart.proto.spec
    st.cache_resource.clear()


@pytest.mark.parametrize(("name", "applies"), [("tiny_dropout", True), ("regions_resnet50", False)])
def test_only_the_caveats_that_apply_are_given(lab, name, applies):
    shown = repr(workbench.show(bundle(name)[0].run.id))
    assert ("its replay alone" in shown, "tracing stretches" in shown) == (applies, applies)


def test_no_text_from_a_file_breaks_a_face(lab, make_run):
    runs = [hostile_run(lab, make_run).id for _ in range(2)]
    pages = [open_page(page, run=runs) for page in (links.RESULT, links.COMPARE, links.DEMOS, links.HISTORY)]
    shown = [*map(text, pages[:3]), pages[3].dataframe[0].value.to_csv(), terminal("show", runs[0])]
    shown += [terminal("compare", *runs), terminal("list"), repr(workbench.show(runs[0]))]
    assert all("[31m" in each and "\x1b" not in each for each in shown)
    st.cache_resource.clear()


def test_a_narrow_terminal_parts_a_wide_table_and_folds_no_figure(lab, monkeypatch):
    monkeypatch.setattr(console, "_PIPED_WIDTH", 80)
    runs = [demos.whole(lab), demos.with_prologue(lab)]
    shown = terminal("compare", *(run.id for run in runs))
    (table, *_) = comparison_view(SideBySide(runs, lab.runs.compare([run.id for run in runs]))).blocks_of("times")
    assert max(map(len, shown.splitlines())) <= 80
    assert [cell for row in table.rows for cell in map(str, row) if cell not in shown] == []
