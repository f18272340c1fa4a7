"""Captures the graphed parts of one call, each as a graph of its own."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch

from workbench.graphs.cuda.capture import end_capture, no_collection
from workbench.graphs.cuda.folded import Folding, folding_problem, ordinary_replay
from workbench.graphs.cuda.philox import begin_drawing
from workbench.graphs.cuda.pools import Pool

# How a graph gets its random numbers. One that draws none has no prologue to fold, and is spared the self-test.
Randomness = Literal["none", "folded", "ordinary"]


@dataclass(frozen=True)
class Segment:
    launch: Callable[[], None]
    nodes: int
    executable: int = 0


class SegmentCapturer:
    """Captures segments, one after another, into a pool and on that pool's streams."""

    surround: Callable[[], Any] = contextlib.nullcontext  # entered round each session
    catches_default_stream = True  # a launch there is then an error, in every thread

    def __init__(
        self, pool: Pool, *, randomness: Randomness, beside: "SegmentCapturer | None" = None, branches: int = 1
    ) -> None:
        from cuda.bindings import driver

        self.pool, device = pool, pool.device
        self._driver, self._device = driver, device
        torch.cuda.synchronize(device)
        problem = folding_problem(device.index) if randomness == "folded" else ""
        self.notes = [ordinary_replay(problem)] if problem else []
        self._folding: Folding | None = None
        self._folds = randomness == "folded" and not problem
        if self._folds or randomness == "none":  # a generator state of its own keeps it apart from other captures
            self._folding = beside._folding if beside else Folding(device.index)
        self._graphs: list[torch.cuda.CUDAGraph] = []  # empty ones too: none may be destroyed during a capture
        self._open: torch.cuda.CUDAGraph | None = None
        self._streams = [pool.stream(number) for number in range(branches)]
        self._stream = self._streams[0]
        self._raw, self._draws = self._stream.raw, randomness != "none"
        self._callers = torch.cuda.current_stream(device)

    def reserve_workspace(self, dtype: torch.dtype) -> None:
        """`dtype` is one that the model multiplies in, since the kernels of another would have to be loaded first."""
        for each in self._streams:
            with torch.cuda.stream(each.stream):
                square = torch.zeros(16, 16, dtype=dtype, device=self._device)
                results = torch.empty_like(square)
                with each.allocating_workspace():
                    torch.mm(square, square, out=results)
                    torch.addmm(square[0], square, square, out=results)  # cuBLASLt has one of its own

    @contextlib.contextmanager
    def session(self) -> Iterator[None]:
        """Between segments the current stream is the caller's. A segment left open at the end is thrown away."""
        with self.surround(), torch.cuda.device(self._device), no_collection():
            try:
                yield
            finally:
                self._abandon()
                torch.cuda.set_stream(self._callers)
                torch.cuda.synchronize()

    def begin(self) -> None:
        graph = torch.cuda.CUDAGraph(keep_graph=True)
        torch.cuda.synchronize()  # beginning overwrites the seed and offset that a running segment reads
        torch.cuda.set_stream(self._stream.stream)
        begin = functools.partial(graph.capture_begin, self.pool.handle, "thread_local")
        self._open = graph
        if self._folding:
            self._folding.begin(begin, draws=self._draws)
        else:
            begin_drawing(torch.cuda.default_generators[self._device.index], begin)
        if self.catches_default_stream:
            self._stream.arm()
        self.pool.reserve()

    def run(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """One operator, into the open segment."""
        return func(*args, **kwargs)

    def mark(self, branch: int) -> Any:
        """An event that follows all that has been captured on that branch."""
        return self._streams[branch].stream.record_event()

    def wait(self, branch: int, event: Any) -> None:
        """A branch joins the capture by its first wait, and the first branch must wait for it before the end."""
        self._streams[branch].stream.wait_event(event)

    def on(self, branch: int) -> contextlib.AbstractContextManager[None]:
        return torch.cuda.stream(self._streams[branch].stream)

    def broken(self) -> bool:
        """Whether something has invalidated the open capture."""
        error, status = self._driver.cuStreamIsCapturing(self._raw)
        return bool(error) or status != self._driver.CUstreamCaptureStatus.CU_STREAM_CAPTURE_STATUS_ACTIVE

    def last_nodes(self) -> object:
        """What the next launch would depend on. It changes whenever anything is captured."""
        return [int(node) for node in self._driver.cuStreamGetCaptureInfo(self._raw)[4] or ()]

    def dropping(self) -> bool:
        """Whether a launch on the current stream would run now, and be missing from the graph."""
        return self.forked() and not torch.cuda.is_current_stream_capturing()

    def forked(self) -> bool:
        return torch._C._cuda_getCurrentRawStream(self._device.index) != self._raw

    def end(self, *, run: bool) -> Segment:
        graph = self._open
        assert graph is not None
        self._stream.disarm()
        increment = self._folding.fold() if self._folding and self._folds else 0
        with warnings.catch_warnings(action="ignore"):  # that the graph is empty
            graph.capture_end()
        self._close(graph)
        torch.cuda.synchronize()
        nodes = self._driver.cuGraphGetNodes(graph.raw_cuda_graph())[-1]
        if not nodes:
            return Segment(lambda: None, 0)
        graph.instantiate()
        launch = self._folding.replayer(graph, increment) if self._folding else graph.replay
        if run:
            launch()
        return Segment(launch, nodes, graph.raw_cuda_graph_exec())

    def _close(self, graph: torch.cuda.CUDAGraph) -> None:
        self._open = None
        self._graphs.append(graph)
        self.pool.captured(graph)
        torch.cuda.set_stream(self._callers)
        if self._folding:
            self._folding.restore()

    def _abandon(self) -> None:
        """Torch tidies its allocators and generators only after a capture that ends well, so hand it an empty one."""
        if (graph := self._open) is None:
            return
        driver = self._driver
        torch.cuda.set_stream(self._stream.stream)
        with contextlib.suppress(RuntimeError):
            self._stream.disarm()
        error, spoiled = driver.cuStreamEndCapture(self._raw)
        if not error:
            driver.cuGraphDestroy(spoiled)
        driver.cuStreamBeginCapture(self._raw, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
        with contextlib.suppress(RuntimeError), warnings.catch_warnings(action="ignore"):
            end_capture(graph, self.pool.handle)
        self._close(graph)
        with contextlib.suppress(RuntimeError):  # an error that nobody fetched would come out of the next launch
            torch.ones(1, device=self._device)

    def finish(self) -> None:
        """Nothing more will be captured, so each graph need only live as long as its segment."""
        self._graphs.clear()
