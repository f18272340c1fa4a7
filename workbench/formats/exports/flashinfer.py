"""flashinfer-bench's trace JSONL. Its models allow `correctness` only with PASSED and INCORRECT_NUMERICAL."""

from collections.abc import Iterable
from typing import Any

import msgspec

from workbench.analysis.timings import EAGER
from workbench.records.events import Agreement, Problem
from workbench.records.flashinfer import NOT_COMPILED
from workbench.records.run import Run
from workbench.records.summary import Timing
from workbench.views.subject import Subject

_LOG_CHARACTERS = 20_000
_NOT_MEASURED = "NaN"  # as its models write it. Left out, an error would read as zero


def write_flashinfer(subjects: Iterable[Subject]) -> bytes:
    pairs = [(subject, _problem(subject)) for subject in subjects]
    references = {_conditions(*pair): pair[0].run for pair in pairs if pair[1].solution == "reference"}
    traces = (_trace(*pair, references.get(_conditions(*pair))) for pair in pairs)
    return b"".join(msgspec.json.encode(trace) + b"\n" for trace in traces)


def _problem(subject: Subject) -> Problem:
    """Any other run stands as its own definition, with its whole-number parameters for axes."""
    run = subject.run
    params = run.config.params if run.config else {}
    axes = {name: value for name, value in params.items() if type(value) is int and value >= 0}
    name = run.name or run.id
    return subject.recording.last(Problem) or Problem(name, name, {"uuid": run.id, "axes": axes, "inputs": {}})


def _conditions(subject: Subject, problem: Problem) -> tuple[object, ...]:
    config = subject.run.config
    how = config and (config.graph, config.cache)
    return problem.definition, str(problem.workload), subject.run.environment.gpu, how


def _trace(subject: Subject, problem: Problem, reference: Run | None) -> dict[str, Any]:
    run, status = subject.run, _status(subject)
    outcome = f"workbench verdict: {run.summary.verdict}. {run.error or run.summary.headline}"
    evaluation: dict[str, Any] = {
        "status": status,
        "environment": {"hardware": run.environment.gpu or "CPU", "libs": run.environment.versions},
        "timestamp": subject.measured_at,
        "log": f"{subject.log[-_LOG_CHARACTERS:]}\n{outcome}".lstrip(),
        "correctness": _correctness(run) if status in ("PASSED", "INCORRECT_NUMERICAL") else None,
        "performance": _performance(run, reference) if status == "PASSED" else None,
    }
    return {**msgspec.structs.asdict(problem), "evaluation": evaluation}


def _status(subject: Subject) -> str:
    """It has no status for "not checked", and RUNTIME_ERROR is the one that claims nothing about the outputs."""
    run, verdict = subject.run, subject.run.summary.verdict
    if verdict == "unsound":
        return "INCORRECT_NUMERICAL"
    if (run.error or "").startswith(NOT_COMPILED):
        return "COMPILE_ERROR"
    if run.status != "done":
        return "TIMEOUT" if "time limit" in (run.error or "") else "RUNTIME_ERROR"
    referenced = any(agreement.against == "reference" for agreement in subject.recording.all(Agreement))
    is_reference = _problem(subject).solution == "reference"
    return "PASSED" if verdict == "sound" or (verdict is None and (referenced or is_reference)) else "RUNTIME_ERROR"


def _correctness(run: Run) -> dict[str, Any]:
    summary, timing = run.summary, _latency(run)
    fields = ("code", "severity", "message", "file", "line", "fix")
    extra = {
        "verdict": summary.verdict,
        "headline": summary.headline,
        "findings": [{name: getattr(finding, name) for name in fields} for finding in summary.findings],
        "launches": summary.launches,
        "timed_by": timing and {"mode": timing.mode, "method": timing.method},
        "run": run.id,
    }
    return {"max_relative_error": _NOT_MEASURED, "max_absolute_error": _NOT_MEASURED, "extra": extra}


def _performance(run: Run, reference: Run | None) -> dict[str, float]:
    """Only what was measured. The reference has a time if its own run is exported too."""
    if (timing := _latency(run)) is None:
        return {}
    performance = {"latency_ms": timing.median_us / 1000}
    if reference and (baseline := _latency(reference, timing.method)) and timing.median_us > 0:
        performance["reference_latency_ms"] = baseline.median_us / 1000
        performance["speedup_factor"] = baseline.median_us / timing.median_us
    return performance


def _latency(run: Run, method: str | None = None) -> Timing | None:
    """Of what was judged: the graph, if we made one. CUPTI, which flashinfer-bench uses too, is listed first."""
    mode = run.config.graph if run.config and run.config.graph != "off" else EAGER
    timings = (timing for timing in run.summary.timings if timing.trusted and timing.mode == mode)
    return next((timing for timing in timings if method in (None, timing.method)), None)
