"""A watched program's processes, and its graphs."""

import shlex
from collections import Counter

from workbench.analysis.words import count, megabytes, place, process_name
from workbench.records.events import Compared, Graph, GraphUse, Intent, Mismatch
from workbench.views.blocks import Cell, Section, Table, Tag, count_cell
from workbench.views.subject import Subject

_SHOWN = 12


def processes(subject: Subject) -> Section:
    if len(subject.run.summary.processes) < 2:
        return Section("processes", "Processes", [])
    graphs = Counter(graph.process for graph in subject.recording.all(Graph))
    faults = Counter(n for each in subject.run.summary.findings if each.severity != "note" for n in each.processes)
    rows = [
        (
            Cell("" if each.rank is None else str(each.rank), number=each.rank),
            Cell("" if each.pid is None else str(each.pid), number=each.pid),
            count_cell(graphs[each.number] if graphs else None),
            count_cell(faults[each.number] if faults else None),
            shlex.join(each.command or ()),
        )
        for each in sorted(subject.recording.processes, key=lambda each: (each.rank is None, each.rank or 0))
    ]
    head = "Rank", "Process", "Graphs", "Errors and warnings", "Command"
    return Section("processes", "Processes", [Table(head, rows, _SHOWN)])


def graphs(subject: Subject) -> Section:
    """The most replayed first."""
    if subject.run.kind != "watch":
        return Section("graphs", "Graphs", [])
    recording = subject.recording
    uses, known = {use.graph: use for use in recording.all(GraphUse)}, recording.processes
    rows, compared = [], {each.graph: each for each in recording.all(Compared)}
    wrong, intent = {each.graph for each in recording.all(Mismatch)}, recording.last(Intent)
    for graph in sorted(recording.all(Graph), key=lambda graph: -uses.get(graph.number, GraphUse(0)).replays):
        use = uses.get(graph.number)
        rows.append(
            (
                count_cell(graph.number),
                process_name(known[graph.process]) if len(known) > 1 else "",
                place(recording, graph.site),
                count_cell(len(graph.nodes)),
                count_cell(use.replays if use else None),
                Cell(megabytes(use.pool_bytes), number=use.pool_bytes) if use and use.pool_bytes else Cell(),
                _comparison(compared.get(graph.number), graph.number in wrong) if intent and intent.verify else "no",
            )
        )
    head = "Graph", "In", "Captured at", "Nodes", "Replays", "Pool memory", "Compared with eager"
    return Section("graphs", "Graphs", [Table(head, rows, _SHOWN)] if rows else [])


def _comparison(compared: Compared | None, differs: bool) -> Cell:
    if compared is None or not compared.replays:
        return Cell("no", help=compared.reason if compared else "")
    tag = (
        Tag("differs", "bad")
        if differs
        else Tag("then no more", "caution")
        if compared.reason
        else Tag("equal", "good")
    )
    return Cell(count(compared.replays, "replay"), tags=[tag], help=compared.reason)
