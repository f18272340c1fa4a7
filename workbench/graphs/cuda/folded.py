"""Replay with no prologue.

A captured random kernel reads its seed and offset from two tensors, which `CUDAGraph.replay()` fills before every
launch. Here the graph's last node advances the offset instead, and the host only keeps the generator in step. All
graphs of one generator state share those tensors, and every capture overwrites them, so ours are captured under a state
of their own.
"""

import contextlib
import functools
import struct
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import torch

from workbench.graphs.cuda.capture import capture
from workbench.graphs.errors import first_line, warn
from workbench.graphs.optrace.dispatch import operators

_T = TypeVar("_T")
_SIGN = 1 << 63


class Folding:
    """The seed and offset on the device, for graphs that replay one after another."""

    def __init__(self, device: int) -> None:
        self._device, self._generator = device, torch.cuda.default_generators[device]
        self._own = self._generator.clone_state()
        self._tensors: list[torch.Tensor] = []
        self._seed = self._offset = -1  # what the tensors will hold once the launches so far have run
        self._usual: torch.Generator | None = None
        self.resynchronisations = 0

    def begin(self, capture_begin: Callable[[], None]) -> None:
        """Beginning a capture fills both tensors, which shows where they are. Always follow it with `restore`."""
        self._own.manual_seed(self._generator.initial_seed())
        self._usual, self._seed, self._offset, self._tensors = self._generator.graphsafe_get_state(), -1, -1, []
        self._generator.graphsafe_set_state(self._own)
        with operators(self._note_fill):
            capture_begin()

    def fold(self) -> int:
        """The last thing in a capture. During one, the generator's state holds the offset within the graph."""
        if [(tensor.dtype, tensor.numel()) for tensor in self._tensors] != [(torch.int64, 1)] * 2:
            raise RuntimeError("beginning a capture did not fill a seed and an offset")
        increment: int = struct.unpack("Qq", bytes(self._generator.get_state().tolist()))[1]
        if increment:
            with torch.inference_mode():  # they are inference tensors if the first capture was in that mode
                self._tensors[1].add_(increment)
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

        def replay() -> None:
            offset = get_offset()
            if offset != self._offset or get_seed() != self._seed:
                self._resynchronise(get_seed(), offset)
            if current_device() != device or launch(executable, stream_of(raw_stream(device)))[0]:
                self._launch_by_torch(graph, offset)
            self._offset = offset = offset + increment
            set_offset(offset)

        return replay

    def _note_fill(self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if func is torch.ops.aten.fill_.Scalar:
            self._tensors.append(args[0])
        return func(*args, **kwargs)

    def _resynchronise(self, seed: int, offset: int) -> None:
        with torch.inference_mode():
            if seed != self._seed:
                self._tensors[0].fill_((seed ^ _SIGN) - _SIGN)
            self._tensors[1].fill_((offset ^ _SIGN) - _SIGN)
        self._seed, self._offset = seed, offset
        self.resynchronisations += 1

    def _launch_by_torch(self, graph: torch.cuda.CUDAGraph, offset: int) -> None:
        """A bare launch needs this GPU's context to be current. Torch makes it so, or raises the real error."""
        self._own.manual_seed(self._seed)
        self._own.set_offset(offset)
        graph.replay()


@functools.cache
def folding_problem(device: int) -> str:
    """Why this torch cannot fold, or nothing. It rests on internals, so a small graph is tried against eager."""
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
    return f"Replay keeps its prologue, because folding failed its self-test on torch {torch.__version__}: {problem}."


class FoldedGraph(Generic[_T]):
    """Captures `work()`, which should have been warmed up. `replay()` is one launch, and draws what eager would.

    `outputs` is what the work returned. If folding does not work on this torch, `problem` says why, a warning is
    given, and `replay` is torch's own.
    """

    def __init__(self, work: Callable[[], _T]) -> None:
        torch.cuda.init()
        device = torch.cuda.current_device()
        self.problem = folding_problem(device)
        self._folding = Folding(device)
        if self.problem:
            warn(ordinary_replay(self.problem))
            self.graph, self.outputs = capture(work)
            self.replay: Callable[[], None] = self.graph.replay
        else:
            self.graph, self.replay, self.outputs = _capture_folded(work, self._folding)

    @property
    def resynchronisations(self) -> int:
        """How many replays found that the generator had moved, and had to tell the device."""
        return self._folding.resynchronisations
