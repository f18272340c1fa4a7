"""Findings about a capture that raised, and about a program that keeps capturing."""

import re
from collections import defaultdict
from collections.abc import Iterator

from workbench.analysis.catalogue import finding
from workbench.analysis.words import count, megabytes, place
from workbench.records.events import CaptureError, Intent, Readback, Recaptures
from workbench.records.recording import Recording
from workbench.records.summary import Finding, Severity
from workbench.records.tables import CallKind

MANY_GRAPHS = 16  # a model's buckets or layers are seldom so many, and are captured ahead of the work

_ABOUT_WAITING = re.compile(r"not permitted when stream is capturing|StreamCaptureUnsupported|CAPTURE_UNSUPPORTED|CPU")
_UPLOAD = (
    "This copy from ordinary host memory waits for the GPU. Make the tensor once, outside the step, or copy from "
    "pinned memory with non_blocking=True."
)
_OWN_GRAPH = 'This step replays a graph of its own, which cannot be captured again. Audit it with graph = "off".'
_WAIT = "Remove the synchronisation from the step. To order two streams, use wait_stream or wait_event."
_NATIVE_FIXES = {
    "host-sync": "Move this call out of the capture. Inside it, copy with cudaMemcpyAsync on the capturing stream, and "
    "order streams with cudaEventRecord and cudaStreamWaitEvent.",
    "graph-destroyed": "Call cudaGraphExecDestroy and cudaGraphDestroy before the capture begins, or after it ends.",
    "capture-failed": "Move this call ahead of cudaStreamBeginCapture, and join each forked stream with "
    "cudaStreamWaitEvent before cudaStreamEndCapture.",
    "repeated-capture": "Capture once for each of a few fixed sizes, or change one graph with cudaGraphExecUpdate.",
}
_HANDLED = "The program handled the error and went on, so this work runs without a graph."


def capture_findings(recording: Recording) -> Iterator[Finding]:
    errors = recording.all(CaptureError)
    for handled in (False, True):
        yield from _failures(recording, [error for error in errors if error.handled == handled])
    yield from _recaptures(recording)


def _failures(recording: Recording, errors: list[CaptureError]) -> Iterator[Finding]:
    """The errors are all handled, or all fatal."""
    if not errors:
        return
    severity: Severity | None = "note" if errors[0].handled else None

    def found(code: str, message: str, site: int, own: list[CaptureError], fix: str | None, *facts: str) -> Finding:
        return finding(
            recording,
            code,
            message,
            site=site,
            fix=_NATIVE_FIXES[code] if recording.is_native(site) else fix,
            evidence=[*facts, *[_HANDLED] * errors[0].handled],
            graph=own[0].graph,
            severity=severity,
            processes=[error.process for error in own],
        )

    graphs = {0, *(error.graph for error in errors if error.destroyed is None)}
    readbacks = {each.site: each for each in reversed(recording.all(Readback)) if each.graph in graphs}
    if 0 in readbacks and any(recording.is_native(site) for site in readbacks):
        del readbacks[0]  # the same wait in an eager call, where an extension's lines are not read
    for readback in reversed(readbacks.values()):
        stopped = [error for error in errors if error.site == readback.site]
        seen = f"Capture stopped here: {stopped[0].message}" if stopped else "Seen in an eager call of the step."
        message, fix = _readback(readback.call)
        own = stopped or [error for error in errors if error.graph == readback.graph] or errors
        yield found("host-sync", message, readback.site, own, fix, f"The driver call is {readback.call}.", seen)
    intent, replays = recording.last(Intent), (recording.calls["kind"] == CallKind.GRAPH_LAUNCH).any()
    fix = _OWN_GRAPH if replays and intent and intent.kind == "experiment" and intent.graph == "capture" else None
    others: dict[tuple[int, str], list[CaptureError]] = defaultdict(list)
    for error in errors:
        explained = error.site in readbacks or (readbacks and _ABOUT_WAITING.search(error.message))
        if error.destroyed is not None or not explained:
            others[error.site, error.message].append(error)
    for (site, text), own in others.items():
        if (old := own[-1].destroyed) is None:
            yield found("capture-failed", f"Capture raised {text}", site, own[::-1], fix)
        else:
            how = "destroyed" if recording.is_native(site) else "released or garbage-collected"
            message = f"An old graph was {how} here, in the middle of a capture, which made that capture fail."
            facts = f"The old graph was captured at {place(recording, old)}.", f"The error: {text}"
            yield found("graph-destroyed", message, site, own, None, *facts)


def _readback(call: str) -> tuple[str, str | None]:
    if "HtoD" in call:
        return "This line copies host data to the GPU and waits for it, which a capture cannot do.", _UPLOAD
    if "Memcpy" in call:
        return "This line reads a value back from the GPU, which a capture cannot do.", None
    return "This line waits for the GPU, which a capture cannot do.", _WAIT


def _recaptures(recording: Recording) -> Iterator[Finding]:
    by_site: dict[int, list[Recaptures]] = defaultdict(list)
    for each in recording.all(Recaptures):
        if max(each.shapes, each.graphs - each.reused) >= MANY_GRAPHS:
            by_site[each.site].append(each)
    for site, own in by_site.items():
        most = max(own, key=lambda each: each.graphs)
        held = f", which hold {megabytes(most.pool_bytes)} of GPU memory" * bool(most.pool_bytes)
        evidence = [
            f"They have {count(most.shapes, 'shape')}, and each was captured just as it was first needed.",
            f"{most.graphs - most.reused:,} of them were replayed only once.",
        ]
        yield finding(
            recording,
            "repeated-capture",
            f"This line captured {count(most.graphs, 'graph')} while the program was at work{held}.",
            site=site,
            fix=_NATIVE_FIXES["repeated-capture"] if recording.is_native(site) else None,
            evidence=evidence[: 1 + (most.reused < most.graphs)],
            graph=most.first_graph,
            processes=[each.process for each in own],
        )
