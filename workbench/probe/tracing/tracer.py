"""The tracer: joins callbacks, activity records, captures and memory into the events of one recording."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType

from cuda.bindings import driver
from cupti import cupti

from workbench.probe.sites import Sites
from workbench.probe.tracing.activity import Activity
from workbench.probe.tracing.allocator import Snapshot
from workbench.probe.tracing.callbacks import Callbacks
from workbench.probe.tracing.calls import Call
from workbench.probe.tracing.captures import Captures
from workbench.probe.tracing.installed import Installed
from workbench.probe.tracing.memory import Memory
from workbench.probe.tracing.observer import Observer
from workbench.probe.tracing.rows import Budget, RowWriter
from workbench.records.events import Emit, Limit
from workbench.records.tables import CallKind, RangeKind

_WORK = (CallKind.LAUNCH, CallKind.COPY, CallKind.MEMSET)
_GRAPH_MAKING = (CallKind.BEGIN_CAPTURE, CallKind.END_CAPTURE, CallKind.INSTANTIATE)
_LIVE_EVERY_S = 0.25


class Tracer(Observer):
    """Keeps every capture, and what is inside a `span`. With `everything`, all else too, within a budget, and live."""

    def __init__(self, emit: Emit, sites: Sites, *, everything: bool = False) -> None:
        super().__init__(emit, sites)
        self._everything, self._in_span = everything, False
        self._finished = threading.Event()
        self._flushing = threading.RLock()
        self._budget, self._rows = Budget(), RowWriter(emit, self._node_of)
        self._memory, self._installed = Memory(emit, sites), Installed(emit)
        self._before_capture = Snapshot()
        self._listener: Callable[[Call], None] | None = None
        self._prologues: dict[int, list[tuple[Call, int]]] = {}  # by thread, until the graph launch decides
        self._last_user_thread = threading.get_ident()
        self._contexts: set[int] = set()
        self._waiting = 0  # the thread that is in our own synchronisation
        self.captures = Captures(emit, sites, self._memory)
        self.callbacks = Callbacks(self._enter, self._exit)
        self.activity = Activity(self._rows.names)

    def __enter__(self) -> "Tracer":
        self.callbacks.start()
        self.activity.start()
        self._memory.start()
        if self._everything:
            threading.Thread(target=self._stay_live, daemon=True, name="workbench-tracer").start()
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.finish()
        finally:
            self.callbacks.stop()
            self.activity.stop()

    @property
    def capture_errors(self) -> int:
        return self.captures.errors

    @property
    def names(self) -> list[str]:
        """What the `name` of an activity record indexes."""
        return self._rows.names.texts

    @contextlib.contextmanager
    def span(self, kind: RangeKind, name: str) -> Iterator[None]:
        if self._finished.is_set():
            yield
            return
        self._in_span, start_ns = True, cupti.get_timestamp()
        try:
            yield
        finally:
            self._in_span = False
            self._synchronize()
            self._rows.add_range(kind, name, start_ns, cupti.get_timestamp(), _short(threading.get_ident()))
            self._write(force=True)

    @contextlib.contextmanager
    def listening(self, listener: Callable[[Call], None]) -> Iterator[None]:
        self._listener = listener
        try:
            yield
        finally:
            self._listener = None

    @contextlib.contextmanager
    def one_step(self, memory: Callable[[], Iterable[int]]) -> Iterator[None]:
        self.captures.step_memory = memory
        try:
            yield
        finally:
            self.captures.step_memory = None

    def unseen(self) -> contextlib.AbstractContextManager[None]:
        return self.callbacks.paused()

    def flush(self) -> None:
        """Waits for the GPU, and emits all that has happened."""
        self._synchronize()
        self._write(force=True)

    def finish(self) -> None:
        if self._finished.is_set():
            return
        self._finished.set()
        self.flush()
        self._memory.stop()
        if failure := self.callbacks.failure:
            print(failure, file=sys.stderr)
            self.emit(Limit(f"The tracer failed inside a callback: {failure.splitlines()[-1]}", blocking=True))
        self.emit(self._rows.end(self.activity.lost, bounded=self._everything))

    def _enter(self, call: Call) -> None:
        if call.thread == self._waiting:
            return
        if self._listener:
            self._locate(call)
            self._listener(call)
        if self._finished.is_set() or call.kind == CallKind.OTHER:
            return
        if call.kind == CallKind.BEGIN_CAPTURE:
            with self._flushing:  # a live flush must not reach into the capture
                self._before_capture = self._memory.look()
        call.kept = self._admit(call)
        if call.kept or call.kind == CallKind.SYNC:
            self._locate(call)
        if call.kept:
            self._rows.kept[call.correlation] = call.site
            if not call.site and call.kind in _WORK:
                self._installed.note(call.correlation, call.frame)
            call.start_ns = cupti.get_timestamp()
        else:
            self._rows.omitted_calls += 1

    def _admit(self, call: Call) -> bool:
        if call.kind == CallKind.GRAPH_LAUNCH:
            return self._admit_replay(call)
        if call.kind in _GRAPH_MAKING or self.captures.thread is not None:
            return True
        call.prologue = call.kind in _WORK and _inside_replay(call.frame)
        return self._in_span or (self._everything and (call.prologue or self._budget.admit_call(call.kind)))

    def _admit_replay(self, call: Call) -> bool:
        call.graph = self.captures.number_of(call.argument(0))
        self._memory.replayed(call.graph)
        nodes = self.captures.sizes.get(call.graph, 1)
        kept = self._in_span or (self._everything and self._budget.admit_replay(call.graph, nodes))
        for prologue, end_ns in self._prologues.pop(call.thread, ()):
            if kept:
                self._add_row(prologue, end_ns)
            else:
                del self._rows.kept[prologue.correlation]
                self._rows.omitted_calls += 1
        self._rows.omitted_replays += not kept
        return kept

    def _exit(self, call: Call) -> None:
        end_ns = cupti.get_timestamp() if call.kept else 0
        if self._finished.is_set():
            return
        if call.kind in _WORK:
            self.captures.work(call)
        elif call.kind == CallKind.SYNC:
            self.captures.wait(call)
        elif call.kind == CallKind.END_CAPTURE:
            self.captures.end(call)
        elif call.result:
            pass
        elif call.kind == CallKind.BEGIN_CAPTURE:
            self.captures.begin(call, self._before_capture)
        elif call.kind == CallKind.INSTANTIATE:
            self.captures.instantiate(call)
        elif call.function.startswith("cuCtxDestroy"):
            self._contexts.discard(call.argument(0))
        elif call.kind == CallKind.OTHER:
            self._memory.other_call(call)
        if call.kept and call.prologue:
            self._prologues.setdefault(call.thread, []).append((call, end_ns))
        elif call.kept:
            self._add_row(call, end_ns)
        if call.kept and (call.kind != CallKind.LAUNCH or not self._contexts):
            self._contexts.add(int(driver.cuCtxGetCurrent()[1] or 0))

    def _add_row(self, call: Call, end_ns: int) -> None:
        where = _short(call.thread), call.correlation, call.site, call.symbol, call.graph
        self._rows.add_call(call.kind, call.function, call.start_ns, end_ns, *where, call.prologue, call.result)

    def _locate(self, call: Call) -> None:
        """A thread with no line of the user's, such as backward's, works for the thread that waits for it."""
        if site := self.sites.of_frame(call.frame):
            call.site, self._last_user_thread = site, call.thread
        elif (owner := self.captures.thread or self._last_user_thread) != call.thread:
            call.site = self.sites.of_frame(sys._current_frames().get(owner))

    def _node_of(self, node: int) -> tuple[int, int]:
        return self.captures.nodes.get(self.callbacks.originals.get(node, node), (0, 0))

    def _synchronize(self) -> None:
        """Through the driver, which neither needs torch nor raises on a context that has failed."""
        if self.captures.thread is None:
            self._waiting = threading.get_ident()
            for context in self._contexts - {0}:
                if not driver.cuCtxPushCurrent(context)[0]:
                    driver.cuCtxSynchronize()
                    driver.cuCtxPopCurrent()
            self._waiting = 0

    def _write(self, *, force: bool) -> None:
        with self._flushing:
            self._rows.write(self.activity.drain(force=force))
            self._installed.write()

    def _stay_live(self) -> None:
        while not self._finished.wait(_LIVE_EVERY_S):
            with self._flushing:
                if self.captures.thread is None and not self._finished.is_set():
                    self._write(force=False)


def _inside_replay(frame: FrameType | None) -> bool:
    """User code launches the same fill kernel as the prologue does, so the stack tells them apart, not the name."""
    return (
        frame is not None and frame.f_code.co_name == "replay" and frame.f_code.co_filename.endswith("cuda/graphs.py")
    )


def _short(thread: int) -> int:
    """A pthread id as a number that fits any column and any chart."""
    return (thread >> 12) & 0xFFFFF
