"""The modes that go beyond a capture by hand: folded replay, the transform, and torch.compile's own graphs."""

import contextlib
import functools
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from workbench.graphs import EagerWarning, FoldedGraph, Graphed, Policy
from workbench.graphs.cuda.folded import folding_problem, ordinary_replay
from workbench.graphs.graphed import recapture, tune
from workbench.probe.capturing import CaptureMode, Prepared
from workbench.records.config import Config
from workbench.records.events import Event, Limit, Regions

# One call may go to filling a cache. After the warm-up one call captures, and one verifies.
SETTLING_CALLS = 1 + Policy.warm_ups + 2


def policy_of(config: Config) -> Policy:
    """The workbench itself says whether the graph is faster than eager."""
    return Policy(unsafe=config.unsafe, keep_faster=False)


class FoldedMode(CaptureMode):
    def warm_up(self) -> None:
        super().warm_up()
        with self.unseen():  # the self-test captures a graph that is not the step's
            self._problem = folding_problem(torch.cuda.current_device())

    def prepare(self) -> Prepared:
        started = time.perf_counter()
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always", UserWarning)
            warnings.simplefilter("ignore", EagerWarning)
            graph = FoldedGraph(lambda: self.workload.step(*self.workload.inputs))
        capture_us, replay, outputs = (time.perf_counter() - started) * 1e6, graph.replay, graph.outputs

        def call() -> Any:
            replay()
            return outputs

        return Prepared(call, None, capture_us, any("graph" in str(warning.message).lower() for warning in warned))

    def evidence(self) -> list[Event]:
        return [Limit(ordinary_replay(self._problem))] if self._problem else []


class RegionsMode(CaptureMode):
    """The transform tries captures that it may throw away, so it settles out of the tracer's sight. If it keeps a
    graph, that graph is then captured again in full view, and is the one that is checked and timed."""

    warm_ups = SETTLING_CALLS
    copies_inputs = True

    def warm_up(self) -> None:
        self._fast = Graphed(self.workload.step, policy_of(self.config))
        self._call = functools.partial(self._fast, *self.workload.inputs)
        with self.unseen(), warnings.catch_warnings(action="ignore", category=EagerWarning):
            for _ in range(SETTLING_CALLS):
                self._call()
            tune(self._fast, tuple(self.workload.inputs))

    def prepare(self) -> Prepared:
        started = time.perf_counter()
        with contextlib.ExitStack() as hidden, warnings.catch_warnings(action="ignore", category=EagerWarning):
            hidden.enter_context(self.unseen())
            recapture(self._fast, tuple(self.workload.inputs), functools.partial(_between, hidden, self.unseen))
        return Prepared(self._call, None, (time.perf_counter() - started) * 1e6)

    def evidence(self) -> list[Event]:
        return [Regions(self._fast.report())]


@contextlib.contextmanager
def _between(hidden: contextlib.ExitStack, unseen: Callable[[], Any]) -> Iterator[None]:
    hidden.close()
    try:
        yield
    finally:
        hidden.enter_context(unseen())


class ReduceOverheadMode(CaptureMode):
    """Its first call compiles and warms up, and its second records. Outputs are copied, as the transform's are."""

    copies_inputs = True

    def warm_up(self) -> None:
        torch.compiler.reset()
        # What mode="reduce-overhead" sets, and eager's random numbers: Inductor's own could not be compared.
        compiled = torch.compile(self.workload.step, options={"triton.cudagraphs": True, "fallback_random": True})

        def call() -> Any:
            torch.compiler.cudagraph_mark_step_begin()
            return tree_map_only(torch.Tensor, torch.Tensor.clone, compiled(*self.workload.inputs))

        started, self._call = time.perf_counter(), call
        with self.unseen():
            call()
        self._compile_s = time.perf_counter() - started

    def prepare(self) -> Prepared:
        started = time.perf_counter()
        for _ in range(self.warm_ups - 1):
            self._call()
        return Prepared(self._call, None, (self._compile_s + time.perf_counter() - started) * 1e6)
