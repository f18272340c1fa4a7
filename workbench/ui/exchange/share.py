"""What a colleague gets of a run: its link, and its report."""

import functools
from collections.abc import Mapping
from urllib.parse import urlencode, urljoin, urlsplit

import streamlit as st

from workbench.formats.exports.kinds import EXPORT_FORMATS
from workbench.formats.rendering.markup import faint, quoting, tag
from workbench.lab.exposure import is_loopback
from workbench.ui.shell.markup import show
from workbench.ui.shell.session import lab

_LOCAL = (
    "This app listens on this machine only, so the link opens here or through an SSH tunnel. "
    "For others, send an export, or serve the store read-only with `workbench app --host H --allow-host NAME`."
)


def show_link(query: Mapping[str, str], page: str = "result") -> None:
    """With who can open it."""
    link = urljoin(st.context.url or "/", f"{page}?{urlencode(query)}")
    st.code(link, None, wrap_lines=True)
    local = is_loopback(urlsplit(link).hostname or "localhost")
    show(faint(quoting(_LOCAL if local else "It opens for anyone who reaches this app.")))


def share_menu(run_id: str, *, finished: bool = True, key: str = "share") -> None:
    with st.popover("Share", icon=":material/share:", key=key):
        show(tag("b", "Link"))
        show_link({"run": run_id})
        if finished:
            report = EXPORT_FORMATS["html"]
            data, file = functools.partial(lab().exchange.export, [run_id], "html"), run_id + report.suffix
            st.download_button("Download the report", data, file, report.mime, on_click="ignore", key=f"{key}-report")
            show(faint(f"One HTML file, which opens in any browser, offline too. It holds {report.holds}."))
