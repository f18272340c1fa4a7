"""The framework's operators: which one made each CUDA call, and for backward, which forward operator it undoes."""

import re

import numpy as np

from workbench.analysis.nesting import innermost, outermost
from workbench.analysis.steps.arrays import rows
from workbench.formats.traces.trace import Column, Trace
from workbench.records.tables import Table

_ENGINE = "autograd::engine::evaluate_function: "
_NODE = re.compile(r"autograd::engine::|\w+Backward\d*$|torch::autograd::")


def name_operators(trace: Trace) -> tuple[Column, Column]:
    """Fills in each call's operator and shapes. Gives the thread and the time at which to read its Python stack.

    The outermost aten operator is the one that the user called: `aten::item`, not `aten::_local_scalar_dense`. Backward
    runs on a thread with no Python stack, so its calls take that of their forward operator, or else of `backward()`.
    """
    calls, operators = trace.calls, trace.operators
    threads, times_ns = calls["thread"].copy(), calls["start_ns"].copy()
    if not len(operators):
        return threads, times_ns
    aten = rows(operators, trace.by_name(operators["name"], lambda name: name.startswith("aten::")))
    aten = rows(aten, outermost(aten))
    nodes = rows(operators, trace.by_name(operators["name"], lambda name: bool(_NODE.match(name))))
    nodes = rows(nodes, outermost(nodes))
    inner, called, node = (innermost(spans, threads, times_ns) for spans in (operators, aten, nodes))
    for column, source in (("operator", "name"), ("shapes", "shapes")):
        calls[column] = np.where(
            called >= 0, np.append(aten[source], 0)[called], np.append(operators[source], 0)[inner]
        )
    backward = np.flatnonzero(node >= 0)
    if len(backward):
        plain = trace.by_name(nodes["name"], lambda name: trace.names.index(name.removeprefix(_ENGINE)), np.int32)
        own = backward[(called[backward] >= 0) | trace.by_name(calls["operator"][backward], _NODE.match)]
        calls["operator"][own] = plain[node[own]]
        forward = rows(
            operators, ~operators["backward"] & (innermost(nodes, operators["thread"], operators["start_ns"]) < 0)
        )
        if len(forward):
            made = _made_by(nodes, forward)[node[backward]]
            used, counts = np.unique(forward["thread"], return_counts=True)
            threads[backward] = np.where(made >= 0, forward["thread"][made], used[np.argmax(counts)])
            times_ns[backward] = np.where(made >= 0, forward["start_ns"][made], times_ns[backward])
    return threads, times_ns


def _made_by(nodes: Table, forward: Table) -> Column:
    """Operators share a sequence number until one of them makes a node, so that one is the last of its number."""
    order = np.lexsort((forward["start_ns"], forward["sequence"]))
    found = order[np.searchsorted(forward["sequence"][order], nodes["sequence"], "right") - 1]
    same = (forward["sequence"][found] == nodes["sequence"]) & (nodes["sequence"] >= 0)
    return np.where(same & (forward["start_ns"][found] < nodes["start_ns"]), found, -1)
