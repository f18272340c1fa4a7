"""Replay with no prologue.

A captured random kernel reads its seed and offset from two tensors, which `CUDAGraph.replay()` fills before every
launch. Here the graph's last node advances the offset instead, and the host only keeps the generator in step. On
torch 2.11 all graphs of one generator state share those tensors, and every capture overwrites them, so ours are
captured under a state of their own.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import torch

from workbench.graphs.cuda.capture import capture
from workbench.graphs.cuda.philox import begin_drawing, drawn_so_far
from workbench.graphs.cuda.versions import too_old, untested
from workbench.graphs.errors import first_line, warn

_T = TypeVar("_T")
_SIGN = 1 << 63


class _Counters:
    """A seed and an offset on the device, and what they will hold once the launches so far have run."""

    __slots__ = ("offset", "seed", "tensors")

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        self.tensors, self.seed, self.offset = tensors, -1, -1

    def set(self, seed: int, offset: int) -> None:
        with torch.inference_mode():  # they are inference tensors if the first capture was in that mode
            if seed != self.seed:
                self.tensors[0].fill_((seed ^ _SIGN) - _SIGN)
            self.tensors[1].fill_((offset ^ _SIGN) - _SIGN)
        self.seed, self.offset = seed, offset


class Folding:
    """Captures and replays graphs that run one after another."""

    def __init__(self, device: int) -> None:
        self._device, self._generator = device, torch.cuda.default_generators[device]
        self._own = self._generator.clone_state()
        self._counters = _Counters([])  # of the latest capture
        self._usual: torch.Generator | None = None
        self.resynchronisations = 0

    def begin(self, capture_begin: Callable[[], None], *, draws: bool = True) -> None:
        """Always follow it with `restore`."""
        self._own.manual_seed(self._generator.initial_seed())
        self._usual = self._generator.graphsafe_get_state()
        self._generator.graphsafe_set_state(self._own)
        self._counters.seed = self._counters.offset = -1  # on 2.11 this capture shares them, and overwrites them
        if not draws:
            return capture_begin()
        tensors = begin_drawing(self._generator, capture_begin)
        if [each.data_ptr() for each in tensors] != [each.data_ptr() for each in self._counters.tensors]:
            self._counters = _Counters(tensors)

    def fold(self) -> int:
        """The last thing in a capture."""
        tensors = self._counters.tensors
        if [(tensor.dtype, tensor.numel(), tensor.is_cuda) for tensor in tensors] != [(torch.int64, 1, True)] * 2:
            raise RuntimeError("the capture's seed and offset were not found")
        if increment := drawn_so_far(self._generator):
            with torch.inference_mode():
                tensors[1].add_(increment)
        return increment

    def restore(self) -> None:
        if self._usual is not None:
            self._generator.graphsafe_set_state(self._usual)
            self._usual = None

    def replayer(self, graph: torch.cuda.CUDAGraph, increment: int) -> Callable[[], None]:
        """Everything is looked up once: a whole replay takes about four microseconds."""
        if not increment:
            return graph.replay
        from cuda.bindings import driver

        launch, executable = driver.cuGraphLaunch, driver.CUgraphExec(graph.raw_cuda_graph_exec())
        stream_of, raw_stream = functools.cache(driver.CUstream), torch._C._cuda_getCurrentRawStream
        generator, device, current_device = self._generator, self._device, torch._C._cuda_getDevice
        get_seed, get_offset, set_offset = generator.initial_seed, generator.get_offset, generator.set_offset
        counters = self._counters

        def replay() -> None:
            offset = get_offset()
            if offset != counters.offset or get_seed() != counters.seed:
                counters.set(get_seed(), offset)
                self.resynchronisations += 1
            if current_device() != device or launch(executable, stream_of(raw_stream(device)))[0]:
                self._launch_by_torch(graph, counters.seed, offset)
            counters.offset = offset = offset + increment
            set_offset(offset)

        return replay

    def _launch_by_torch(self, graph: torch.cuda.CUDAGraph, seed: int, offset: int) -> None:
        """A bare launch needs this GPU's context to be current. Torch makes it so, or raises the real error."""
        self._own.manual_seed(seed)
        self._own.set_offset(offset)
        graph.replay()


@functools.cache
def folding_problem(device: int) -> str:
    """Why this torch cannot fold, or nothing. It rests on internals, so a small graph is tried against eager."""
    if problem := too_old(torch.__version__):
        return problem.rstrip(".")
    generator = torch.cuda.default_generators[device]
    usual = generator.graphsafe_get_state()
    generator.graphsafe_set_state(generator.clone_state())
    try:
        with torch.cuda.device(device):
            return "" if _matches_eager(device, generator) else "a folded graph drew other numbers than eager"
    except Exception as error:
        return first_line(error)
    finally:
        generator.graphsafe_set_state(usual)


def _matches_eager(device: int, generator: torch.Generator) -> bool:
    def draw() -> torch.Tensor:
        return torch.rand(64, device=f"cuda:{device}") + torch.randn(64, device=f"cuda:{device}")

    def series(step: Callable[[], torch.Tensor]) -> torch.Tensor:
        generator.manual_seed(_SIGN + 1)
        return torch.stack([each().clone() for each in (step, step, draw, step, step, draw)])

    def folded() -> torch.Tensor:
        replay()
        return drawn

    expected = series(draw)
    _, replay, drawn = _capture_folded(draw, Folding(device))
    return torch.equal(series(folded), expected)


def _capture_folded(work: Callable[[], _T], folding: Folding) -> tuple[torch.cuda.CUDAGraph, Callable[[], None], _T]:
    with _restoring(folding):
        graph, (outputs, increment) = capture(lambda: (work(), folding.fold()), folding.begin)
    return graph, folding.replayer(graph, increment), outputs


@contextlib.contextmanager
def _restoring(folding: Folding) -> Iterator[None]:
    try:
        yield
    finally:
        folding.restore()


def ordinary_replay(problem: str) -> str:
    cause = f"Replay keeps its prologue, because folding failed its self-test: {problem}"
    return too_old(torch.__version__) or f"{cause}{untested(torch.__version__)}."


class FoldedGraph(Generic[_T]):
    """Captures `work()`, which should have been warmed up. `replay()` is one launch, and draws what eager would.

    `outputs` is what the work returned. If folding does not work on this torch, `problem` says why, a warning is
    given, and `replay` is torch's own.
    """

    def __init__(self, work: Callable[[], _T]) -> None:
        torch.cuda.init()
        device = torch.cuda.current_device()
        self.problem = folding_problem(device)
        self._folding: Folding | None = None
        if self.problem:
            warn(ordinary_replay(self.problem))
            self.graph, self.outputs = capture(work)
            self.replay: Callable[[], None] = self.graph.replay
        else:
            self._folding = Folding(device)
            self.graph, self.replay, self.outputs = _capture_folded(work, self._folding)

    @property
    def resynchronisations(self) -> int:
        """How many replays found that the generator had moved, and had to tell the device."""
        return self._folding.resynchronisations if self._folding else 0
