"""A real server, started as a user starts it, and Chromium to look at it."""

import contextlib
import http.client
import os
import re
import socket
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.serving import CHROMIUM
from tests.ui.driving import APP
from workbench.lab import Lab

_PATIENCE_MS = 60_000  # it only ends a test that has already gone wrong


def _answers(port):
    with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/_stcore/health")
        return connection.getresponse().status == 200
    return False


@contextlib.contextmanager
def _serve(store, eventually):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "workbench", "app", "--port", str(port), "--no-browser"]
    environment = os.environ | {"WORKBENCH_STORE": str(store), "PYTHONPATH": str(APP.parent)}
    with subprocess.Popen(command, cwd=store.parent, env=environment) as server:
        try:
            eventually(lambda: server.poll() is not None or _answers(port))
            assert server.poll() is None, "The server did not start."
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def served_lab(tmp_path_factory):
    """A second process on the store that `url` serves."""
    with Lab(tmp_path_factory.mktemp("served") / "store.db") as lab:
        yield lab


@pytest.fixture(scope="module")
def url(served_lab, eventually):
    with _serve(served_lab.store.path, eventually) as address:
        yield address


@pytest.fixture
def fresh_url(store_path, eventually):
    """A server that no browser has visited."""
    with _serve(store_path, eventually) as address:
        yield address


@pytest.fixture
def serve(store_path, user_folder, eventually):
    """Starts a server on this test's own store and folder, for the length of a `with` block."""
    return lambda: _serve(store_path, eventually)


@pytest.fixture(scope="module")
def browser():
    # Playwright runs an event loop in this thread, so it must not outlast the tests that use it.
    with sync_playwright() as playwright:
        expect.set_options(timeout=_PATIENCE_MS)
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """Each test also checks that the page showed no traceback, and asked for nothing from another host."""
    foreign = []

    def refuse(route):
        foreign.append(route.request.url)
        route.abort()

    with browser.new_context(viewport={"width": 1280, "height": 1600}) as context:
        context.set_default_timeout(_PATIENCE_MS)
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), refuse)
        yield (page := context.new_page())
        assert not page.get_by_test_id("stException").all_inner_texts()
    assert not foreign
