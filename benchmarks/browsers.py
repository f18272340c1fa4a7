"""Ten browsers play one demo at once on a read-only app. Exits 1 if any sees an error.

usage: python -m benchmarks.browsers [DEMO]
"""

import asyncio
import sys
import tempfile
from pathlib import Path

from playwright.async_api import Browser, Error, Page, async_playwright, expect

from benchmarks.serving import CHROMIUM, serving
from workbench.lab import Lab
from workbench.records.demo import Demo

BROWSERS = 10
_PATIENCE_MS = 180_000  # it only ends a visit that has already gone wrong
_SHOWS = {  # by view: something that only a drawn view has
    "verdict": ".wb-headline .wb-pill",
    "timeline": "[data-testid=stVegaLiteChart] .marks",
    "checks": ".wb-table",
    "times": "[data-testid=stVegaLiteChart] .marks",
    "plan": ".wb-table",
    "source": "[data-testid=stCode]",
    "compare": "[data-testid=stVegaLiteChart] .marks",
}


def crowd(folder: Path, demo_id: str, browsers: int) -> tuple[int, list[str]]:
    """The steps seen, and the errors. The demo is served from a store, as a team's own would be."""
    with Lab(folder / "store.db") as lab:
        demo_id = lab.demos.save(demo := lab.demos.get(demo_id))
    with serving(folder, "--read-only", WORKBENCH_STORE=str(folder / "store.db")) as port:
        visits = asyncio.run(_visits(f"http://127.0.0.1:{port}/demos?demo={demo_id}", demo, browsers))
    errors = [error for _, found in visits for error in found]
    if "Traceback" in (log := (folder / "server.log").read_text()):
        errors.append(log)
    return sum(steps for steps, _ in visits), errors


async def _visits(url: str, demo: Demo, browsers: int) -> list[tuple[int, list[str]]]:
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM)
        return await asyncio.gather(*(_visit(browser, url, demo) for _ in range(browsers)))


async def _visit(browser: Browser, url: str, demo: Demo) -> tuple[int, list[str]]:
    """A context shares no cookie, cache or connection with another, so to the server each is a browser."""
    page, errors, seen = await (await browser.new_context()).new_page(), list[str](), 0
    page.set_default_timeout(_PATIENCE_MS)
    page.on("pageerror", lambda error: errors.append(f"In the page: {error}"))
    page.on("response", lambda response: errors.append(response.url) if response.status >= 500 else None)
    try:
        await page.goto(url)
        for number, step in enumerate(demo.steps, 1):
            if number > 1:
                await page.get_by_role("button", name="Next").click()
            errors += await _look(page, f"Step {number} of {len(demo.steps)}", _SHOWS[step.view])
            seen += 1
    except (Error, AssertionError) as error:
        errors.append(f"After step {seen}: {error}")
    return seen, errors


async def _look(page: Page, place: str, drawn: str) -> list[str]:
    await page.get_by_text(place).wait_for()
    await expect(page.get_by_test_id("stApp")).to_have_attribute(
        "data-test-script-state", "notRunning", timeout=_PATIENCE_MS
    )
    await page.locator(drawn).first.wait_for()
    return await page.locator("[data-testid=stException], [data-testid=stAlertContentError]").all_inner_texts()


def main(demo_id: str = "dropped-launch") -> int:
    with tempfile.TemporaryDirectory() as folder:
        steps, errors = crowd(Path(folder), demo_id, BROWSERS)
    print(
        f"{'MISS' if errors else 'ok  '} {BROWSERS} browsers at once on {demo_id}: {steps} steps, {len(errors)} errors"
    )
    print(*errors, sep="\n", end="\n" * bool(errors))
    return int(bool(errors))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
