"""The timeline in Chromium, with 1,000,000 GPU operations against 1,000. Exits 1 if a ratio misses its target.

usage: python -m benchmarks.timeline

Both recordings are a real one, tiled. They take turns, so that a busy machine slows both alike. Each visit is a new
session, which reads the recording from the store, in a browser that already has the app's scripts. Zooms are of the
whole recording, where every operation is in play.
"""

import dataclasses
import functools
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from playwright.sync_api import BrowserContext, Page, sync_playwright

from benchmarks.serving import CHROMIUM, serving
from benchmarks.tiling import tiled
from workbench.formats.bundle import BundledRun, read_bundle
from workbench.lab import Lab

SAMPLE = Path(__file__).parents[1] / "experiments/demos/tiny_dropout.wbz"
SMALL, LARGE = 1_000, 1_000_000
TARGETS = {"open": 3.0, "zoom step": 2.0}
_VISITS = 5
_WHEEL = (-500, -500, -500, 500, 500, 500)  # each is a factor of 1.65
_PATIENCE_MS = 180_000  # it only ends a visit that has already gone wrong
_CHART = "[class*=st-key-timeline-] [data-testid=stVegaLiteChart]"
_COUNTS = """() => [...document.querySelectorAll('[data-testid=stCaptionContainer]')]
    .map(caption => caption.textContent).find(text => text.includes('operations in view')) ?? ''"""
_DRAWN = f"""before => ![before, ''].includes(({_COUNTS})())
    && document.querySelector('[data-test-script-state=notRunning]')
    && document.querySelector('{_CHART} :is(canvas, .mark-rect path)')"""
_PAINTED = "() => new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def store_tiled(store: Path, sizes: tuple[int, ...]) -> None:
    """Each run's id is `ops-` and its size."""
    sample = read_bundle(SAMPLE)[0]
    with Lab(store) as lab:
        for size in sizes:
            run = dataclasses.replace(sample.run, id=f"ops-{size:07}")
            lab.store.add([BundledRun.of(run, tiled(sample.events(), size))])


def _seconds(page: Page, act: Callable[[], object]) -> float:
    """Until the server has answered with other counts, and the browser has painted."""
    before, started = page.evaluate(_COUNTS), time.perf_counter()
    act()
    page.wait_for_function(_DRAWN, arg=before)
    page.evaluate(_PAINTED)
    return time.perf_counter() - started


def _visit(context: BrowserContext, url: str) -> Iterator[tuple[str, float]]:
    with context.new_page() as page:
        yield "open", _seconds(page, lambda: page.goto(url, wait_until="commit"))
        yield "whole recording", _seconds(page, page.get_by_text("Whole recording", exact=True).click)
        page.locator(_CHART).hover(position={"x": 600, "y": 86})
        page.keyboard.down("Control")
        for turn in _WHEEL:
            yield "zoom step", _seconds(page, functools.partial(page.mouse.wheel, 0, turn))


def measure(folder: Path) -> dict[str, dict[int, float]]:
    """Median seconds, by action and size."""
    store_tiled(folder / "store.db", (SMALL, LARGE))
    taken: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    with serving(folder, WORKBENCH_STORE=str(folder / "store.db")) as port, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        context = browser.new_context(viewport={"width": 1280, "height": 1400})
        context.set_default_timeout(_PATIENCE_MS)
        urls = {size: f"http://127.0.0.1:{port}/result?run=ops-{size:07}" for size in (SMALL, LARGE)}
        list(_visit(context, urls[SMALL]))  # the server's imports and the browser's downloads
        for size in (SMALL, LARGE) * _VISITS:
            for action, seconds in _visit(context, urls[size]):
                taken[action][size].append(seconds)
    return {action: {size: statistics.median(all_s) for size, all_s in by.items()} for action, by in taken.items()}


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        medians = measure(Path(folder))
    missed = False
    for action, seconds in medians.items():
        ratio, target = seconds[LARGE] / seconds[SMALL], TARGETS.get(action)
        missed |= (miss := target is not None and ratio > target)
        outcome = "MISS" if miss else "ok" if target else ""
        times = ", ".join(f"{taken_s:.2f} s with {size:,} operations" for size, taken_s in seconds.items())
        print(f"{outcome:4} {action}: {times}: {ratio:.2f}×" + f" (at most {target}×)" * bool(target))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
