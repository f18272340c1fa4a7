"""Refuses requests that another site made a browser send, before Streamlit sees them.

Streamlit takes any Host, which lets DNS rebinding in, and judges a foreign Origin by asking a public service for this
machine's address.
"""

import socket

import streamlit as st
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from workbench.lab.exposure import host_name, is_loopback, team_names

_FOREIGN_HOST = "This app does not answer to that name. Start it with: workbench app --allow-host NAME"
_FOREIGN_ORIGIN = "This app answers only its own pages. A proxy in front of it must pass the Host header on unchanged."


class Guard:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._names = {*team_names(), (st.get_option("server.address") or "localhost").lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = self._app
        if scope["type"] in ("http", "websocket") and (refusal := self._refusal(scope)):
            answer = PlainTextResponse(*refusal) if scope["type"] == "http" else WebSocketClose(1008)
        await answer(scope, receive, send)

    def _refusal(self, scope: Scope) -> tuple[str, int] | None:
        headers = Headers(scope=scope)
        hosts = headers.getlist("host")
        if len(hosts) != 1 or not self._is_ours(host_name(hosts[0]), (scope.get("server") or ("",))[0]):
            return _FOREIGN_HOST, 400
        # To the letter, as Streamlit compares them: any difference would send it to look addresses up.
        if any(origin not in (f"http://{hosts[0]}", f"https://{hosts[0]}") for origin in headers.getlist("origin")):
            return _FOREIGN_ORIGIN, 403
        return None

    def _is_ours(self, name: str | None, arrived_at: str) -> bool:
        if name is None or is_loopback(name) or name in self._names:
            return name is not None
        own = (arrived_at.removeprefix("::ffff:"), socket.gethostname().lower())
        return not is_loopback(arrived_at) and name in own


MIDDLEWARE = [Middleware(Guard)]
