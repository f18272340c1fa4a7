"""A watch that lasts for a whole test session, and is judged a stretch at a time.

One watch follows a graph from the fixture that captured it to each test that replays it. Judging only the new evidence
gives each test its own findings, even at a line that others share, and costs the last test no more than the first.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

from workbench.analysis.accounting import account
from workbench.analysis.findings.launches import WORK_NODES
from workbench.analysis.findings.verification import is_compared, replayed_graphs
from workbench.analysis.summary import analyse
from workbench.analysis.words import place
from workbench.records import events
from workbench.records.events import Event
from workbench.records.recording import Recording
from workbench.records.summary import Finding
from workbench.records.tables import CallKind

_LASTING = (events.Intent, events.Process, events.Site, events.Source)
_ROUTINE = (*_LASTING, events.Environment, events.Window, events.InstalledLines, events.GraphUse, events.Recaptures)
_GRAPHS_TO_A_TRACER = 40  # it follows the work round its first hundred or so, and then no more
_NEVER = events.Compared(0)
_UNSEEN = "A graph from before the first test, or before a test's own check or watch, was replayed unaudited."


@dataclass
class Stretch:
    findings: list[Finding] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # why a fault may have been missed
    makers: dict[int, str] = field(default_factory=dict)  # for a finding's graph: the stretch that captured it
    graphs: int = 0
    compared: int = 0


class StandingWatch:
    _running: ClassVar["StandingWatch | None"] = None

    def __init__(self, *, verify: bool) -> None:
        self._verify, self._stack = verify, contextlib.ExitStack()
        self._tracer: Any = None
        self._new: list[Event] = []
        self._stretch = Stretch()
        self._lasting: list[Event] = []
        self._graphs: dict[int, events.Graph] = {}
        self._compared: dict[int, events.Compared] = {}
        self._makers: dict[int, str] = {}
        self._undecided: dict[int, list[Event]] = {}  # by correlation id: the rows round a launch that seemed unrelated

    @classmethod
    @contextlib.contextmanager
    def aside(cls) -> Iterator[None]:
        """CUPTI serves one tracer, and what a check or a watch inside a test finds is that test's own business."""
        if watch := cls._running:
            watch.stop()
        try:
            yield
        finally:
            if watch:
                watch.start()

    def start(self) -> None:
        from workbench.probe.sites import Sites
        from workbench.probe.tasks import observing

        if self._tracer is None:
            for known in (self._new, self._lasting, self._graphs, self._compared, self._makers, self._undecided):
                known.clear()  # each tracer numbers its own lines and graphs
            emit = self._new.append
            emit(events.Intent("watch", verify=self._verify))
            tracing = observing(emit, Sites(emit), needs_gpu=True, watching=True, verify=self._verify)
            self._tracer, StandingWatch._running = self._stack.enter_context(tracing), self

    def stop(self) -> None:
        if self._tracer is not None:
            self._tracer.flush()
            self._judge()
            self._tracer = StandingWatch._running = None
            self._stack.close()
            # What is said at the end about the timeline is about no test.
            self._new[:] = [event for event in self._new if not isinstance(event, events.Limit) or event.blocking]
            self._judge()

    def take(self, name: str, *, has_raised: bool) -> Stretch:
        """All since the last call. A capture that failed is a fault only if the stretch `has_raised`."""
        if self._tracer is not None:
            self._tracer.settle(has_raised=has_raised)
            self._judge()
            if len(self._graphs) >= _GRAPHS_TO_A_TRACER and not self._tracer.holds_graphs:
                self.stop()
                self.start()
        self._makers |= dict.fromkeys(self._graphs.keys() - self._makers.keys(), name)
        stretch, self._stretch = self._stretch, Stretch()
        return stretch

    def _judge(self) -> None:
        new, stretch = self._new[:], self._stretch
        del self._new[: len(new)]
        self._lasting += [event for event in new if isinstance(event, _LASTING)]
        made = [event for event in new if isinstance(event, events.Graph) and event.number not in self._graphs]
        self._graphs |= {graph.number: graph for graph in made}
        for compared in (event for event in new if isinstance(event, events.Compared)):
            stretch.compared += compared.replays > self._compared.get(compared.graph, _NEVER).replays == 0
            self._compared[compared.graph] = compared
        stretch.graphs += sum(any(node.kind in WORK_NODES for node in graph.nodes) for graph in made)
        evidence = [event for event in new if not isinstance(event, (*_ROUTINE, events.Graph))]
        recording = Recording([*evidence, *self._earlier_rows(evidence)])
        replayed = set(recording.calls["graph"][recording.calls["kind"] == CallKind.GRAPH_LAUNCH].tolist())
        if not replayed and all(isinstance(event, events.Rows) for event in evidence):
            return
        concerned = replayed | {getattr(event, "graph", 0) for event in evidence}
        recording.extend(self._lasting)
        for known in (self._graphs, self._compared):
            recording.extend(known[number] for number in concerned & known.keys())
        stretch.findings += analyse(recording).findings
        stretch.limits += [_UNSEEN] * (0 in replayed)
        for number, compared in replayed_graphs(recording, account(recording)).items():
            if number in self._graphs and not is_compared(compared):
                where = place(recording, self._graphs[number].site)
                stretch.limits.append(f"The graph of {where} was not compared, since {compared.reason.rstrip('.')}.")
        stretch.makers |= {number: self._makers[number] for number in concerned & self._makers.keys()}
        for limit in recording.all(events.Limit):
            (stretch.gaps if limit.blocking else stretch.limits).append(limit.message)

    def _earlier_rows(self, evidence: list[Event]) -> list[Event]:
        """A launch in a fixture's capture may prove to be dropped only when a test writes its input."""
        strays = {event.correlation: event for event in evidence if isinstance(event, events.Stray)}
        earlier = {id(rows): rows for number in strays for rows in self._undecided.pop(number, ())}
        own: list[Event] = [event for event in evidence if isinstance(event, events.Rows)]
        self._undecided |= {number: own for number, stray in strays.items() if stray.shares_memory is False}
        return list(earlier.values())
