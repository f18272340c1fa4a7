"""Findings from the trace: dropped launches, empty graphs and the replay prologue."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from workbench.analysis.accounting import Accounting, Role
from workbench.analysis.catalogue import CATALOGUE, finding
from workbench.analysis.findings.random_draws import random_draws
from workbench.analysis.findings.strays import stray_findings
from workbench.analysis.names import shorten
from workbench.analysis.timings import median_us
from workbench.analysis.words import count, microseconds, place
from workbench.records.events import Graph, Intent
from workbench.records.recording import Recording
from workbench.records.summary import Finding

WORK_NODES = ("kernel", "memcpy", "memset", "graph", "conditional", "host")
_EVAL = "No backward pass was seen. If this is inference, turn dropout off with model.eval(). "
_NO_DRAW = "No kernel of the graph was seen to draw any. Up to about torch 2.6, every graph had this prologue."


def launch_findings(recording: Recording, accounting: Accounting) -> Iterator[Finding]:
    yield from stray_findings(recording, accounting)
    yield from _empty_graphs(recording, accounting)
    yield from _prologues(recording, accounting)


def _empty_graphs(recording: Recording, accounting: Accounting) -> Iterator[Finding]:
    """Only those that are replayed: torch.compile captures an empty graph just to hold its memory pool.

    In a program whose other graphs do work it is harmless, as a piece of a model that only makes a view is.
    """
    replayed = set(recording.calls["graph"][accounting.replays].tolist())
    message = "The graph holds no kernel, copy or memset, so replay does nothing."
    graphs, intent = recording.all(Graph), recording.last(Intent)
    by_site: dict[int, list[Graph]] = defaultdict(list)
    for graph in graphs:
        if graph.number in replayed and not any(node.kind in WORK_NODES for node in graph.nodes):
            by_site[graph.site].append(graph)
    is_a_piece = intent and intent.kind == "watch" and len(replayed - {0}) > sum(map(len, by_site.values()))
    for site, own in by_site.items():
        yield finding(
            recording,
            "empty-graph",
            message,
            site=site,
            fix="Nothing, if this piece has no GPU work. Leaving it out saves a launch." if is_a_piece else None,
            graph=own[0].number,
            severity="note" if is_a_piece else None,
            processes=[graph.process for graph in own],
        )
    captured, ran = (accounting.call_role == Role.CAPTURED).any(), (accounting.op_role == Role.IN_GRAPH).any()
    if not graphs and replayed and accounting.captures and len(recording.ops) and not captured and not ran:
        yield finding(recording, "empty-graph", message, site=accounting.captures[0].site)


def _prologues(recording: Recording, accounting: Accounting) -> Iterator[Finding]:
    """One finding for each line that replays. Its own line is that which draws the random numbers, where known."""
    ops, calls = recording.ops, recording.calls
    indices = np.flatnonzero(accounting.op_role == Role.PROLOGUE)
    sites = calls["site"][accounting.replays[accounting.op_replay[indices]]]
    for site in np.unique(sites):
        own = indices[sites == site]
        replays = np.unique(accounting.op_replay[own])
        launches = calls[np.unique(accounting.op_call[own])]
        gpu_us = float((ops["end_ns"][own] - ops["start_ns"][own]).sum()) / 1000 / len(replays)
        host_us = float(np.median(launches["end_ns"] - launches["start_ns"])) / 1000 * len(launches) / len(replays)
        names = ", ".join(sorted({shorten(recording.names[name]) for name in np.unique(ops["name"][own])}))
        draws, replayed = random_draws(recording, accounting, replays), f", at {place(recording, site)}" * bool(site)
        evidence = [
            *(f"{kernel} draws random numbers{f', at {where}' * bool(where)}." for kernel, where in draws.kernels[:3]),
            f"{count(len(own), 'launch', 'launches')} of {names}, before {count(len(replays), 'replay')}{replayed}.",
            f"Launching them took the host {microseconds(host_us)} a replay, under tracing.",
        ]
        evidence += [_NO_DRAW] * (not draws.kernels)
        message = (
            f"Before the graph itself, a replay launches {count(round(len(own) / len(replays)), 'kernel')} to set the "
            f"random seed and offset: {microseconds(gpu_us)} of GPU time{_untraced_cost(recording)}."
        )
        graph = int(calls["graph"][accounting.replays[replays[0]]])
        at_ns = int(ops["start_ns"][own[-1]])
        yield finding(
            recording,
            "replay-prologue",
            message,
            site=draws.site or int(site),
            fix=_EVAL * draws.needless_dropout + CATALOGUE["replay-prologue"].fix,
            evidence=evidence,
            graph=graph,
            at_ns=at_ns,
            processes=np.unique(ops["process"][own]),
        )


def _untraced_cost(recording: Recording) -> str:
    mode = intent.graph if (intent := recording.last(Intent)) else ""
    whole_us, bare_us = median_us(recording, mode, "wall"), median_us(recording, mode, "wall", "bare")
    if whole_us is None or bare_us is None or whole_us <= bare_us:
        return ""
    return f", and {microseconds(whole_us - bare_us)} of the call's {microseconds(whole_us)} on the wall clock"
