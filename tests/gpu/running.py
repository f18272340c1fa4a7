"""The workbench as a user runs it, and the lines that a file marks."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def command(verb, *arguments):
    done = subprocess.run(
        [sys.executable, "-m", "workbench", verb, "--json", *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=ROOT,
        timeout=240,
    )
    print(done.stderr[-6000:], done.stdout[:6000])
    return done.returncode, json.loads(done.stdout), done.stderr


def marked(path, mark="fault"):
    lines = Path(ROOT, path).read_text().splitlines()
    return {number for number, text in enumerate(lines, 1) if text.endswith((f"# {mark}", f"// {mark}"))}


def lines_of(run, code):
    return {finding["line"] for finding in run["findings"] if finding["code"] == code}
