"""The collector in this process: for an experiment, for `workbench.check` and for `workbench.watch`."""

import collections
import contextlib
import os
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np

from workbench.analysis.reduce import raw
from workbench.analysis.reduce.rows import kind_of
from workbench.analysis.reduce.run import RunReducer
from workbench.probe.collector import build
from workbench.probe.sites import Sites
from workbench.probe.tracing.agent import Agent
from workbench.probe.tracing.agent import collector as library
from workbench.probe.tracing.agent.captures import describe
from workbench.probe.tracing.files import RawFile
from workbench.probe.tracing.listening import Call
from workbench.probe.tracing.locator import FileLocator
from workbench.probe.tracing.observer import Observer
from workbench.records.errors import WorkbenchError
from workbench.records.events import Emit
from workbench.records.tables import OPS, RangeKind, Table

_ONE_AT_A_TIME = "This process is being watched already, by `workbench watch` or another workbench.watch()."


class Tracer(Observer):
    """Keeps every capture, and what is inside a `span`. With `watching`, the collector opens its own windows."""

    def __init__(self, emit: Emit, sites: Sites, *, watching: bool = False, verify: bool = False) -> None:
        super().__init__(emit, sites)
        self._watching, self._verify, self._finished = watching, verify, False
        self._collector = library.Collector(str(build.built()))
        self._locator = FileLocator(sites)
        self._run = RunReducer(emit, self._locator, watched=watching)
        self._process = self._run.add_process()
        self._reading = threading.RLock()
        self._heard: dict[int, collections.deque[raw.Call]] | None = None  # by thread
        self._operations: list[Table] = []
        self.mark: Callable[[], int] = self._collector.mark

    def __enter__(self) -> "Tracer":
        with contextlib.ExitStack() as stack:
            stack.callback(self._locator.close)
            self._start(stack.enter_context(tempfile.TemporaryDirectory(prefix="workbench-")))
            stack.callback(self._collector.stop)
            agent = Agent(self._collector)
            stack.callback(agent.stop)
            agent.start(verify=self._verify)
            self._undo = stack.pop_all()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with self._undo:
            if isinstance(error, Exception):
                self._collector.note({"uncaught": describe(error)})
            self.finish(status=int(error is not None))

    @property
    def capture_errors(self) -> int:
        self._read()
        return self._process.captures.failures

    @property
    def names(self) -> list[str]:
        """What the `name` of an operation indexes."""
        return self._process.rows.names.texts

    @property
    def lost(self) -> int:
        return self._process.lost

    @contextlib.contextmanager
    def span(self, kind: RangeKind, name: str) -> Iterator[None]:
        if self._finished:
            yield
            return
        self._collector.window(True)
        start_ns = time.time_ns()
        try:
            yield
        finally:
            self._collector.synchronize()
            self._process.rows.add_range(kind, name, start_ns, time.time_ns(), threading.get_native_id())
            self._collector.window(False)
            if kind == RangeKind.CAPTURE:  # steps share a flush, since the launch after one waits for a new buffer
                self.flush()

    @contextlib.contextmanager
    def listening(self, listener: Callable[[Call], None]) -> Iterator[None]:
        self._read()
        heard = self._heard = collections.defaultdict[int, collections.deque[raw.Call]](collections.deque)
        failures: list[BaseException] = []

        def hear() -> None:
            """No exception can cross CUPTI, so it is raised when the block ends."""
            try:
                self._read()
                own = heard[threading.get_native_id()]
                while own:
                    listener(self._shown(own.popleft()))
            except BaseException as error:
                failures.append(error)

        self._collector.listen(hear)
        try:
            yield
        finally:
            self._collector.listen(None)
            self._heard = None
        if failures:
            raise failures[0]

    @contextlib.contextmanager
    def one_step(self, memory: Callable[[], Iterable[int]]) -> Iterator[None]:
        self._read()
        self._process.captures.step_memory = memory
        try:
            yield
        finally:
            self._read()
            self._process.captures.step_memory = None

    @contextlib.contextmanager
    def unseen(self) -> Iterator[None]:
        self._collector.pause(True)
        try:
            yield
        finally:
            self._collector.pause(False)

    def flush(self) -> None:
        """Waits for the GPU, and emits all that has happened."""
        self._collector.synchronize()
        self._collector.flush()
        self._read()

    def settle(self, *, has_raised: bool) -> None:
        """As `flush`, and with the captures that failed, which are otherwise judged when the program ends."""
        self.flush()
        with self._reading:
            self._process.settle_failures(has_raised=has_raised)

    @property
    def holds_graphs(self) -> bool:
        return self._process.holds_graphs

    def finish(self, status: int = 0) -> None:
        if not self._finished:
            self.flush()
            self._process.take(raw.End(True, status, time.time_ns()))
            self._process.close(self._file.header)
            self._run.finish()
            self._finished = True

    def take_operations(self) -> Table:
        """What has run on the GPU since the last call, once the timeline has been finished."""
        self.flush()
        operations, self._operations = np.concatenate([np.zeros(0, OPS), *self._operations]), []
        return operations

    def _start(self, folder: str) -> None:
        cupti = str(build.cupti_library())
        outcome = self._collector.start(folder, cupti, automatic=self._watching)
        if outcome == library.TAKEN and _profiler_has_finished():
            sys.modules["torch"].cuda.synchronize()
            outcome = self._collector.start(folder, cupti, automatic=self._watching, evicts=True)
        if outcome == library.ALREADY_RUNNING:
            raise WorkbenchError(_ONE_AT_A_TIME)
        if not (files := sorted(Path(folder).iterdir())):
            raise WorkbenchError(f"The collector could not start, in {folder}.")
        self._file = RawFile(files[-1])
        self._read()
        if outcome != library.STARTED:
            advice = " Leave nsys, a running torch.profiler or the other tool out." * (outcome == library.TAKEN)
            raise WorkbenchError(f"This process cannot be traced: {self._file.header.fault}.{advice}")

    def _read(self) -> None:
        with self._reading:
            for record in self._file.read():
                if self._heard is not None and isinstance(record, raw.Call):
                    self._heard[record.thread].append(record)
                if not self._finished:
                    self._process.take(record)
                elif isinstance(record, raw.Operations):
                    self._operations.append(self._process.rows.operations(record.table()))
                else:
                    self._process.take_names(record)
            if not self._finished:
                self._process.rows.write()

    def _shown(self, call: raw.Call) -> Call:
        stacks = self._process.stacks
        function, symbol = stacks.text(call.function), stacks.text(call.symbol)
        place = stacks.site(call), sys._getframe()
        return Call(
            kind_of(call),
            function,
            symbol,
            call.correlation,
            *place,
            call.stream,
            call.handle,
            call.shape,
            call.values(),
        )


def _profiler_has_finished() -> bool:
    """Whether CUPTI's subscriber may be a torch.profiler that is not running. Another tool would have been injected."""
    profiler = sys.modules.get("torch.autograd.profiler")
    return bool(profiler and not profiler._is_profiler_enabled and library.LIBRARY_VARIABLE not in os.environ)
