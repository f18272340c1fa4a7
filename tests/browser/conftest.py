"""A real server, started as a user starts it, and Chromium to look at it."""

import contextlib
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.serving import CHROMIUM, serving
from tests.ui.driving import APP
from workbench.lab import Lab

_PATIENCE_MS = 60_000  # it only ends a test that has already gone wrong


@contextlib.contextmanager
def _serve(store):
    with serving(store.parent, WORKBENCH_STORE=str(store), PYTHONPATH=str(APP.parent)) as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="session")
def _server(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("served") / "store.db") as lab, _serve(lab.store.path) as address:
        yield lab, address


@pytest.fixture(scope="module")
def served_lab(_server):
    """A second process on the store that `url` serves, which each module finds empty."""
    yield (lab := _server[0])
    for demo_id in lab.store.demos.all():
        lab.demos.delete(demo_id)
    for run in lab.runs.outlines():
        lab.store.finish(run.id, "cancelled")
        lab.runs.delete(run.id)


@pytest.fixture(scope="module")
def url(_server, served_lab):
    return _server[1]


@pytest.fixture
def fresh_url(store_path):
    """A server that no browser has visited."""
    with _serve(store_path) as address:
        yield address


@pytest.fixture
def serve(store_path, user_folder):
    """Starts a server on this test's own store and folder, for the length of a `with` block."""
    return lambda: _serve(store_path)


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
