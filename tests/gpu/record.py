"""Makes the recorded runs of experiments/demos/recipes.toml on a GPU, with this machine's paths taken out.

usage: python -m tests.gpu.record FOLDER [NAME...]

Bundles go under FOLDER (`.` replaces the committed ones). A NAME picks the recipes whose `to` contains it.
"""

import dataclasses
import functools
import re
import socket
import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from workbench.formats.bundle import BundledRun, read_bundle, write_bundle
from workbench.jobs.output import Terminal
from workbench.lab import Lab
from workbench.records.events import Event

ROOT = Path(__file__).resolve().parents[2]
AT_ONCE = 6
FAULTS = "experiments/faults/"  # its programs show no timing


def portable(value):
    """The value with every path made relative, and the host's name removed."""
    if isinstance(value, str):
        value = value.replace(f"{ROOT}/", "").replace(f"{socket.gethostname()}:", "host:")
        return re.sub(r"(?<![\w.:/)\]])/(?:opt|tmp|usr|root|home|work|var)/(?:[\w.+-]+/)*", "", value)
    if isinstance(value, dict):
        return {key: portable(item) for key, item in value.items()}
    return type(value)(map(portable, value)) if isinstance(value, list | tuple) else value


def cleaned(item):
    def clean(event: Event):
        return msgspec.structs.replace(event, **portable(msgspec.structs.asdict(event)))

    run = item.run
    config = run.config and run.config.model_copy(update={"experiment": portable(run.config.experiment)})
    run = dataclasses.replace(
        run, config=config, **portable({"name": run.name, "command": run.command, "error": run.error})
    )
    return BundledRun.of(run, map(clean, item.events()), portable(item.log))


def make(lab, recipe):
    settings = {key: value for key, value in recipe.items() if key not in ("to", "target", "label")}
    label = recipe.get("label", "")
    if "script" in recipe:
        watch = functools.partial(lab.jobs.watch, recipe["script"], terminal=Terminal(), verify="verify" in recipe)
        ids = [watch(arguments, label) for arguments in recipe.get("forms", [recipe.get("arguments", [])])]
    elif "profile" in recipe:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, recipe["name"])
            subprocess.run([sys.executable, recipe["profile"], *recipe["arguments"], path], check=True)
            ids = [run.id for run in lab.exchange.import_file(path)]
    elif "calibrate" in recipe:
        ids = [lab.jobs.calibrate(label)]
    else:
        ids = lab.jobs.submit(lab.catalogue.resolve(recipe["target"], **settings), label)
    for run in map(lab.runs.wait, ids):
        codes = sorted({finding.code for finding in run.summary.findings})
        print(recipe["to"], run.config and run.config.params, run.status, run.summary.verdict, codes, run.error or "")
    return list(map(cleaned, read_bundle(lab.exchange.export(ids, "bundle"))))


def main(folder, names):
    recipes = tomllib.loads((ROOT / "experiments/demos/recipes.toml").read_text())["recipe"]
    recipes = [recipe for recipe in recipes if not names or any(name in recipe["to"] for name in names)]
    # Processes that share a GPU take turns on it, which shows as gaps in the timelines that people will look at.
    untimed = [recipe for recipe in recipes if "script" in recipe or recipe.get("methods") == []]
    together = [
        each for each in untimed if each["to"].startswith("tests/") or each.get("script", "").startswith(FAULTS)
    ]
    alone, bundles = [recipe for recipe in recipes if recipe not in together], defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch, Lab(f"{scratch}/store.db") as lab:
        for group, at_once in ((together, AT_ONCE), (alone, 1)):
            with ThreadPoolExecutor(at_once) as pool:
                for recipe, runs in zip(group, pool.map(lambda recipe: make(lab, recipe), group), strict=True):
                    bundles[recipe["to"]] += runs
                    path = Path(folder, f"{recipe['to']}.wbz")
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(write_bundle(bundles[recipe["to"]]))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
