"""A long recording made of a real one: its calls again and again, with times and correlation ids moved on."""

from collections.abc import Iterable

import msgspec
import numpy as np

from workbench.analysis.accounting import account
from workbench.records.events import Event, Graph, Rows
from workbench.records.recording import Recording, row_events
from workbench.records.tables import CallKind, RangeKind, Table


def tiled(events: Iterable[Event], ops: int) -> list[Event]:
    """With at least `ops` GPU operations. As in a real program, the graph is captured only once."""
    events = list(events)
    recording = Recording(events)
    accounting = account(recording)
    framing = np.isin(recording.calls["kind"], (CallKind.BEGIN_CAPTURE, CallKind.END_CAPTURE, CallKind.INSTANTIATE))
    capturing = framing | (accounting.call_capture >= 0)
    again = {
        "ops": recording.ops[~np.append(capturing, False)[accounting.op_call]],
        "calls": recording.calls[~capturing],
        "ranges": recording.ranges[recording.ranges["kind"] != RangeKind.CAPTURE],
    }
    whole = recording.ops, recording.calls, recording.ranges
    times_ns = np.concatenate([table[edge] for table in whole for edge in ("start_ns", "end_ns")])
    period_ns, ids = int(np.ptp(times_ns)) + 1, int(recording.calls["correlation"].max())
    copies = -((len(recording.ops) - ops) // len(again["ops"]))
    tables = {name: _repeated(table, copies, period_ns, ids) for name, table in again.items()}
    last = max(at for at, event in enumerate(events) if isinstance(event, Rows)) + 1
    return [*events[:last], *row_events(recording.names, **tables), *events[last:]]


def recaptured(events: Iterable[Event], graphs: int) -> list[Event]:
    """A recording of one graph, whole, so many times over: each time it captures and replays a graph of its own."""
    events = list(events)
    recording = Recording(events)
    whole = {"ops": recording.ops, "calls": recording.calls, "ranges": recording.ranges}
    times_ns = np.concatenate([table[edge] for table in whole.values() for edge in ("start_ns", "end_ns")])
    period_ns, ids = int(np.ptp(times_ns)) + 1, int(recording.calls["correlation"].max())
    tables = {name: _repeated(table, graphs - 1, period_ns, ids) for name, table in whole.items()}
    tables["calls"]["graph"] *= np.repeat(np.arange(2, graphs + 1), len(recording.calls))
    (graph,) = recording.all(Graph)
    more = [msgspec.structs.replace(graph, number=number) for number in range(2, graphs + 1)]
    return [*events, *row_events(recording.names, **tables), *more]


def _repeated(table: Table, copies: int, period_ns: int, ids: int) -> Table:
    rows, copy = np.tile(table, copies), np.repeat(np.arange(1, copies + 1), len(table))
    for column, step in {"start_ns": period_ns, "end_ns": period_ns, "correlation": ids}.items():
        if column in (table.dtype.names or ()):
            rows[column] += copy * step
    return rows
