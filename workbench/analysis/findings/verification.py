"""Findings from `watch --verify`, and about the program's work round its replays."""

from collections import defaultdict
from collections.abc import Iterator

from workbench.analysis.accounting import Accounting
from workbench.analysis.catalogue import finding
from workbench.analysis.findings.launches import WORK_NODES
from workbench.analysis.words import count, listing, place
from workbench.records.events import Compared, Graph, Intent, Mismatch, Misuse
from workbench.records.recording import Recording
from workbench.records.summary import Finding

_NOT_BY_PYTHON = "it was not captured through torch or CuPy by Python that we could follow"
_CODES = {"value": "frozen-value", "state": "rebound-state", "input": "rebound-input", "scratch": "overwritten-tensor"}
_AUTOCAST = (
    "The capture ran under autocast with its cache on, so casts of the weights from warm-up are not in the graph. Pass "
    "cache_enabled=False to torch.autocast round warm-up and capture."
)
_NATIVE_ORDER = (
    "Record an event on the first stream with cudaEventRecord, and have the second cudaStreamWaitEvent for it."
)
_GRADIENTS = "Keep the gradients that the graph writes: call zero_grad(set_to_none=False), or do not clear them at all."


def verification_findings(recording: Recording) -> Iterator[Finding]:
    """One for each line, however many graphs and processes have it."""
    captured_at = {graph.number: graph.site for graph in recording.all(Graph)}
    mismatches: dict[tuple[str, int], list[Mismatch]] = defaultdict(list)
    for each in recording.all(Mismatch):
        mismatches[each.cause, each.site or captured_at.get(each.graph, 0)].append(each)
    for (_, site), own in mismatches.items():
        yield _mismatch(recording, site, own, captured_at.get(own[0].graph, 0))
    misuses: dict[tuple[str, int], list[Misuse]] = defaultdict(list)
    for misuse in recording.all(Misuse):
        misuses[misuse.kind, misuse.site or captured_at.get(misuse.graph, 0)].append(misuse)
    for (_, site), alike in misuses.items():
        code, message, fix, evidence = _misuse(recording, alike[0])
        processes = [each.process for each in alike]
        yield finding(
            recording, code, message, site=site, fix=fix, evidence=evidence, graph=alike[0].graph, processes=processes
        )


def _mismatch(recording: Recording, site: int, own: list[Mismatch], captured_at: int) -> Finding:
    first = own[0]
    size = "in shape, or in which entries are finite" if first.error >= 1e30 else f"by {first.error:.3g} of its scale"
    differs = f"At replay {first.replay:,}, {first.tensor} differs from eager {size}"
    evidence = [f"{differs}{f', where {first.allowed:.3g} is allowed' * bool(first.allowed)}."]
    evidence += [f"The graph was captured at {place(recording, captured_at)}."] * (captured_at != site)
    if first.cause == "value":
        values = f"{first.variable} was {first.before} at capture and is now {first.after}"
        message = f"The graph keeps an old value: {values}."
        evidence += [f"It first shows in {first.operation}."] * bool(first.operation)
    elif first.cause == "state":
        message = (
            f"The captured code replaces {first.variable} by assignment, so every replay reads the tensor from before."
        )
    elif first.cause == "input":
        message = (
            f"The name {first.variable} now stands for another tensor, but replay still reads the one from capture."
        )
        evidence.append(f"It was {first.before}, and is {first.after}.")
    elif first.cause == "scratch":
        message = "This tensor was allocated during the capture, in memory that the graph also uses for a temporary."
    else:
        message = f"Replay does not compute what its code does: {first.tensor} differs."
    evidence += [f"In all, {count(len(own), 'graph')}."] * (len(own) > 1)
    code, fix = (
        _CODES.get(first.cause, "wrong-output"),
        _AUTOCAST if first.cause == "autocast" else _UNEXPLAINED if not first.cause else None,
    )
    processes = [each.process for each in own]
    return finding(
        recording, code, message, site=site, fix=fix, evidence=evidence, graph=first.graph, processes=processes
    )


_UNEXPLAINED = (
    "Look for work that eager does and the capture skipped, such as a cache filled during warm-up, for a value that "
    "the code takes from a clock or a C library, and for streams that race."
)


def _misuse(recording: Recording, misuse: Misuse) -> tuple[str, str, str | None, list[str]]:
    """Its code, message, fix and evidence."""
    name, other, there = misuse.name, misuse.other, place(recording, misuse.other_site)
    order = _NATIVE_ORDER if recording.is_native(misuse.site) else None
    unordered = "No event, wait or synchronisation lies between the two."
    match misuse.kind:
        case "unordered-write":
            message = f"This replay does not wait for the stream that writes its input at {there}."
            return "unordered-replay", message, order, [unordered]
        case "unordered-read":
            message = f"Another stream reads this replay's output at {there}, and does not wait for it."
            return "unordered-replay", message, order, [unordered]
        case "overwritten-output":
            message = (
                f"This reads a graph's output after the replay at {there} has used the same pool memory as scratch."
            )
            fix = (
                "Clone the output before another graph of the pool is replayed, or give the graphs pools of their own."
            )
            return (
                "overwritten-tensor",
                message,
                fix,
                [f"The output was allocated at {place(recording, misuse.allocated)}."],
            )
        case "lost-output":
            message = "The graph's output is dropped here, so nothing holds what its replays compute."
            return (
                "lost-output",
                message,
                None,
                [f"After its replay, {there} reads the output of a graph that has never run."],
            )
        case "lost-gradient":
            message = f"This sets {name} to None, so the optimiser never sees what a replay computes."
            return "lost-output", message, _GRADIENTS, [f"{count(int(other), 'gradient')} went so."]
        case "kept-output":
            message = f"The program keeps {name} after each replay, but every replay writes that same tensor."
            return "kept-output", message, None, ["It gained the same number of holders at each of its first replays."]
        case "stale-input":
            message = (
                f"The graph's input {name} once held the argument {other}. That has changed, and was not copied in."
            )
            return "stale-input", message, None, []
        case "stale-padding":
            message = f"Only the start of {name or 'an index'} is filled here, yet the graph writes by all of it."
            return "stale-padding", message, None, [f"Nothing else touched it before the replay at {there}."]
        case "stale-strides":
            message = f"The kernel is captured with strides for {name} from warm-up: {other}."
            return "stale-strides", message, None, []


def replayed_graphs(recording: Recording, accounting: Accounting) -> dict[int, Compared]:
    """Under `--verify`, each replayed graph that does any work, and how far it was compared."""
    intent = recording.last(Intent)
    if not (intent and intent.verify):
        return {}
    empty = {graph.number for graph in recording.all(Graph) if not any(node.kind in WORK_NODES for node in graph.nodes)}
    latest = {each.graph: each for each in recording.all(Compared)}
    replayed = sorted(set(recording.calls["graph"][accounting.replays].tolist()) - empty)
    return {graph: latest.get(graph, Compared(graph, reason=_NOT_BY_PYTHON)) for graph in replayed}


def is_compared(compared: Compared) -> bool:
    """A graph whose last comparison could not be made may have gone wrong since the one before."""
    return bool(compared.replays and not compared.reason)


def uncompared(graphs: dict[int, Compared]) -> list[str]:
    by_reason: dict[str, list[str]] = defaultdict(list)
    for each in graphs.values():
        if not is_compared(each):
            after = f" after replay {each.last:,}" * bool(each.last)
            by_reason[f"not compared{after}, since {each.reason}"].append(str(each.graph))
    return [
        f"{'Graphs' if own[1:] else 'Graph'} {listing(own, 6)}: {reason.removesuffix('.')}."
        for reason, own in by_reason.items()
    ]
