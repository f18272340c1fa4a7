"""The browser app: `workbench app`, or `streamlit run app.py`."""

import streamlit as st

from workbench.ui.shell import links
from workbench.ui.shell.guard import MIDDLEWARE
from workbench.ui.shell.markup import set_up_page
from workbench.ui.shell.server import lifespan
from workbench.ui.shell.session import reported


def navigate() -> None:
    set_up_page()
    pages = [
        st.Page(links.START, title="Start", icon=":material/home:", default=True),
        st.Page(links.RUN, title="Run", icon=":material/play_arrow:"),
        st.Page(links.IMPORT, title="Import", icon=":material/upload:", url_path="import"),
        st.Page(links.HISTORY, title="History", icon=":material/history:"),
        st.Page(links.COMPARE, title="Compare", icon=":material/compare_arrows:"),
        st.Page(links.REGIONS, title="Regions", icon=":material/view_week:"),
        st.Page(links.FAULTS, title="Faults", icon=":material/bug_report:"),
        st.Page(links.CLOCKS, title="Clocks", icon=":material/timer:"),
        st.Page(links.DEMOS, title="Demos", icon=":material/slideshow:"),
        st.Page(links.RESULT, title="Result", visibility="hidden"),
    ]
    with reported():
        st.navigation(pages, position="top").run()


if __name__ == "__main__":  # as AppTest runs it
    navigate()
else:
    # Given a script and not a function, Streamlit does its own routing of `pages/` until the first visit. A deep
    # link to a fresh server would then open under a "Page not found" dialog.
    app = st.App(navigate, lifespan=lifespan, middleware=MIDDLEWARE)
