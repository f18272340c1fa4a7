"""The timeline's controls on a run's page."""

from tests.ui import demos
from tests.ui.driving import marks, open_page, press, rerun, text
from workbench.ui.shell import links


def test_a_link_is_followed_once_and_what_was_searched_for_stays_text(lab):
    run, markup = demos.with_prologue(lab), "<img src=x> **bold**"
    app, key = open_page(links.RESULT, run=run.id, replay="4", find=markup), f"timeline-{run.id}"
    assert app.number_input(key=f"{key}-replay").value == 4
    assert f"No kernel, host call or range has “{markup}”" in text(app)
    assert marks(app)["lit"].all()
    app.text_input(key=f"{key}-find").set_value("cuGraphLaunch")
    assert "5 host calls named" in text(rerun(app))

    app.text_input(key=f"{key}-find").set_value("fill")
    found = marks(rerun(app))
    assert found["name"][found["lit"]].str.contains("fill", case=False).all()
    assert (
        found["id"][found["picked"]].tolist()
        != (after := marks(press(app, f"{key}-next")))["id"][after["picked"]].tolist()
    )


def test_the_table_totals_what_is_in_view_and_follows_the_zoom(lab):
    run = demos.dropped(lab)
    app, key = open_page(links.RESULT, run=run.id, view="whole"), f"timeline-{run.id}"

    def totals():
        app.session_state[f"totals-{run.id}"] = True
        tables = [table.value for table in rerun(app).dataframe if "mean_us" in table.value]
        return tables[0]["count"].tolist() if tables else [0]

    total, *parts = totals()
    assert total == sum(parts) == len(lab.runs.recording(run.id).ops)
    press(app, f"{key}-in")
    assert totals()[0] < total
