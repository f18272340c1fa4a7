"""The recorded runs that the tests of pages and charts look at."""

from workbench.formats.bundle import BundledRun, read_bundle
from workbench.lab import Lab
from workbench.records.run import Run


def dropped(lab: Lab) -> Run:
    return _attention(lab, "unsound")


def whole(lab: Lab) -> Run:
    return _attention(lab, "sound")


def with_prologue(lab: Lab) -> Run:
    runs = (run for run in lab.runs.recorded() if run.name == "kernels/tiny_dropout" and run.config.graph == "capture")
    return next(run for run in runs if run.summary.launches.prologue)


def bundled(lab: Lab, run: Run) -> BundledRun:
    return read_bundle(lab.exchange.export([run.id], "bundle"))[0]


def _attention(lab: Lab, verdict: str) -> Run:
    return next(r for r in lab.runs.recorded() if (r.name, r.summary.verdict) == ("kernels/attention_decode", verdict))
