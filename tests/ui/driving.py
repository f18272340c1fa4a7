"""Reading and driving the app through Streamlit's AppTest, as a user would."""

import html
import re
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
from streamlit.testing.v1 import AppTest

from workbench.ui.shell import links

APP = Path(__file__).parents[2] / "app.py"


def open_page(page: str = links.START, **query: str | list[str]) -> AppTest:
    app = AppTest.from_file(APP, default_timeout=120)
    app.switch_page(page)
    app.query_params.update(query)
    return rerun(app)


def rerun(app: AppTest) -> AppTest:
    app.run()
    assert not app.exception, [error.stack_trace for error in app.exception]
    return app


def press(app: AppTest, key: str) -> AppTest:
    app.button(key=key).click()
    return rerun(app)


def text(app: AppTest) -> str:
    """What the page's HTML reads as, in order."""
    bodies = (element.proto.body for element in app.main.get("html") + app.sidebar.get("html"))
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", " ".join(bodies))).split())


def marks(app: AppTest) -> pd.DataFrame:
    """The timeline's marks as they are sent to the browser; none if the page has no timeline."""
    sent = [data for chart in app.get("vega_lite_chart") for data in chart.proto.datasets if data.name == "marks"]
    return pa.ipc.open_stream(sent[0].data.data).read_pandas() if sent else pd.DataFrame()


def run_id(app: AppTest) -> str:
    value = app.query_params["run"]
    return value if isinstance(value, str) else value[0]


def while_running(app: AppTest) -> Iterator[AppTest]:
    """The page at each refresh that shows the run unfinished. AppTest does not tick a fragment's timer itself."""
    while any(button.key == "cancel" for button in app.button):
        yield app
        time.sleep(0.05)
        rerun(app)
