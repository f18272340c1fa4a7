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
from workbench.graphs.cuda.streams import CaptureStream

# How a graph gets its random numbers. One that draws none has no prologue to fold, and is spared the self-test.
Randomness = Literal["none", "folded", "ordinary"]


@dataclass(frozen=True)
class Segment:
    launch: Callable[[], None]
    nodes: int
    executable: int = 0


class SegmentCapturer:
    """Captures segments, one after another, into one pool and on one stream of its own."""

    surround: Callable[[], Any] = contextlib.nullcontext  # entered round each session
    catches_default_stream = True  # a launch there is then an error, in every thread

    def __init__(
        self, device: torch.device, *, randomness: Randomness, beside: "SegmentCapturer | None" = None
    ) -> None:
        from cuda.bindings import driver

        self._driver, self._device = driver, device
        torch.cuda.synchronize(device)
        problem = folding_problem(device.index) if randomness == "folded" else ""
        self.notes = [ordinary_replay(problem)] if problem else []
        self._folding: Folding | None = None
        self._folds = randomness == "folded" and not problem
        if self._folds or randomness == "none":  # a generator state of its own keeps it apart from other captures
            self._folding = beside._folding if beside else Folding(device.index)
        self._pool = torch.cuda.graph_pool_handle()
        self._pool_bytes: int | None = None
        self._graphs: list[torch.cuda.CUDAGraph] = []  # empty ones too: the pool lasts only while a graph holds it
        self._open: torch.cuda.CUDAGraph | None = None
        self._stream = CaptureStream(device)
        self._raw, self._draws = self._stream.raw, randomness != "none"
        self._callers = self._last = torch.cuda.current_stream(device)

    def reserve_workspace(self, dtype: torch.dtype) -> None:
        """`dtype` is one that the model multiplies in, since the kernels of another would have to be loaded first."""
        with torch.cuda.stream(self._stream.stream):
            square = torch.zeros(16, 16, dtype=dtype, device=self._device)
            results = torch.empty_like(square)
            with self._stream.allocating_workspace():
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
        begin = functools.partial(graph.capture_begin, self._pool, "thread_local")
        self._open = graph
        if self._folding:
            self._folding.begin(begin, draws=self._draws)
        else:
            begin_drawing(torch.cuda.default_generators[self._device.index], begin)
        if self.catches_default_stream:
            self._stream.arm()

    def run(self, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """One operator, into the open segment."""
        return func(*args, **kwargs)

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
            end_capture(graph, self._pool)
        self._close(graph)
        with contextlib.suppress(RuntimeError):  # an error that nobody fetched would come out of the next launch
            torch.ones(1, device=self._device)

    def finish(self) -> None:
        """Nothing more will be captured, so each graph need only live as long as its segment."""
        self._graphs.clear()

    def follow_stream(self) -> None:
        """Calls share buffers, so one on another stream has to wait for the call before."""
        if torch._C._cuda_getCurrentRawStream(self._device.index) != self._last.cuda_stream:
            current = torch.cuda.current_stream(self._device)
            current.wait_stream(self._last)
            self._last = current

    def pool_bytes(self) -> int:
        """`torch.cuda.memory_snapshot` drops a reference to each of its arguments, and so corrupts Python's heap once a
        pool's number is past 256 (pytorch#196366). `_snapshot` passes none."""
        if self._pool_bytes is None:
            segments = torch.cuda.memory._snapshot()["segments"]
            self._pool_bytes = sum(
                each["total_size"] for each in segments if tuple(each["segment_pool_id"]) == self._pool
            )
        return self._pool_bytes
