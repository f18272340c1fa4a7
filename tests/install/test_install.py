"""A wheel, and a git URL, installed into a clean environment outside the checkout.

Nothing is downloaded again. The environment gets links to the dependencies that pyproject.toml declares, and to no
other package, so an import that is not declared fails here. Torch is not among them, as on a colleague's laptop.
"""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from playwright.sync_api import sync_playwright

from benchmarks.serving import CHROMIUM, serving

ROOT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet")
OFFLINE = ("--no-index", "--no-build-isolation")
CARRIED = ("workbench", "pages", "experiments", "app.py", ".streamlit")
SETTLED_TEXT = """before => {
    const text = document.querySelector('[data-test-script-state=notRunning] [data-testid=stMain]')?.innerText ?? '';
    return !document.querySelector('[data-stale=true]') && text.slice(0, 30) != before.slice(0, 30) && text;
}"""


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def closure(requirements):
    found, waiting = {}, [(Requirement(text), ()) for text in requirements]
    while waiting:
        wanted, extras = waiting.pop()
        applies = not wanted.marker or any(wanted.marker.evaluate({"extra": extra}) for extra in ("", *extras))
        if applies and (key := (wanted.name, *wanted.extras)) not in found:
            found[key] = metadata.distribution(wanted.name)
            waiting += [(Requirement(text), wanted.extras) for text in found[key].requires or ()]
    return found.values()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree's files, committed afresh."""
    if not (ROOT / ".git").exists():
        pytest.skip("This is not a git checkout.")
    folder = tmp_path_factory.mktemp("repository")
    for name in git(ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "--no-gpg-sign", "-m", "Copy")
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, repository, tmp_path_factory):
    """The environment's folder."""
    folder = tmp_path_factory.mktemp("clean")
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    for each in closure(project["project"]["dependencies"] + project["build-system"]["requires"]):
        for top in {file.parts[0] for file in each.files} - {"..", "__pycache__"}:
            if not (packages / top).exists():
                (packages / top).symlink_to(each.locate_file(top))
    source = f"git+{repository.as_uri()}"
    if request.param == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "--no-deps", "-w", folder, repository], check=True)
        (source,) = folder.glob("*.whl")
    subprocess.run([*PIP, "--python", folder / "bin/python", "install", *OFFLINE, "--no-compile", source], check=True)
    return folder


@pytest.fixture(autouse=True)
def _outside_the_checkout(monkeypatch, tmp_path, store_path):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)


def test_every_file_of_the_product_is_installed(installed, repository):
    (package,) = installed.glob("lib/*/site-packages/workbench")
    for name in git(repository, "ls-files", *CARRIED).splitlines():
        there = package.parent / name if name.startswith("workbench/") else package / "_product" / name
        assert there.read_bytes() == (repository / name).read_bytes()


@pytest.mark.browser
def test_the_app_serves_every_page_with_the_catalogue_and_the_demos(installed, tmp_path, lab):
    workbench = str(installed / "bin/workbench")
    listed = json.loads(subprocess.check_output([workbench, "demo", "list", "--json"]))
    assert [each["id"] for each in listed] == list(lab.demos.all()) != []
    demo = lab.demos.get(listed[0]["id"])

    with serving(tmp_path, command=[workbench, "app", "--no-browser"]) as port, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM)
        page = browser.new_page(viewport={"width": 1800, "height": 900})
        page.set_default_timeout(120_000)
        page.goto(f"http://127.0.0.1:{port}/result?run={demo.run_ids[0]}")
        page.locator(".wb-headline").first.wait_for()
        assert page.evaluate("getComputedStyle(document.documentElement).fontSize") == "15px"  # our theme's
        shown = {
            link.inner_text().split("\n")[-1]: visit(page, link) for link in page.get_by_test_id("stTopNavLink").all()
        }
    assert {"Start", "Run", "Compare", "History"} < shown.keys() and demo.title in shown["Demos"]
    assert f"{installed}{os.sep}" in shown["Run"] and "kernels/" in shown["Run"]
    assert "Traceback" not in (tmp_path / "server.log").read_text()


def visit(page, link):
    """The page's text, once none of it is left over from the page before."""
    before = page.wait_for_function(SETTLED_TEXT, arg="").json_value()
    link.click()
    shown = page.wait_for_function(SETTLED_TEXT, arg=before).json_value()
    assert not page.get_by_test_id("stException").all_inner_texts()
    return shown
