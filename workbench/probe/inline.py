"""The probe inside the caller's own process, which must be left as it was found."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

from workbench.records.config import Config
from workbench.records.errors import NoGpu
from workbench.records.events import Emit, Intent

try:
    import torch
except ImportError as error:
    raise NoGpu("A check in this process needs torch and a GPU. Run `workbench doctor`.") from error

from workbench.probe.check.inputs import own_randomness
from workbench.probe.loading import from_function
from workbench.probe.sites import Sites
from workbench.probe.tasks import audit, observing


def check_here(build: Callable[..., Any], params: Mapping[str, Any], config: Config, emit: Emit) -> None:
    builder, code = from_function(build, params, config.seed), getattr(inspect.unwrap(build), "__code__", None)
    if torch.cuda.is_available():
        torch.cuda.init()
    with own_randomness():
        audit(builder, config, emit, code.co_filename if code else "")


@contextlib.contextmanager
def watch_here(emit: Emit, after_capture: Callable[[], None] | None, *, verify: bool = False) -> Iterator[None]:
    emit(Intent("watch", verify=verify))
    with (
        observing(emit, Sites(emit), needs_gpu=True, watching=True, verify=verify) as observer,
        contextlib.ExitStack() as stack,
    ):
        tracer: Any = observer
        if after_capture:
            stack.enter_context(_after_each_capture(tracer.flush, after_capture))
        yield


@contextlib.contextmanager
def _after_each_capture(flush: Callable[[], None], then: Callable[[], None]) -> Iterator[None]:
    """No exception can leave a CUPTI callback, so torch's own functions are wrapped.

    `torch.cuda.graph` restores the stream only after capture_end has returned, so under it `then` waits for that.
    """
    capture_end, leave, leaving = torch.cuda.CUDAGraph.capture_end, torch.cuda.graph.__exit__, False

    def checked_end(graph: Any) -> None:
        capture_end(graph)
        if not leaving:
            flush()
            then()

    def checked_leave(context: Any, *error: Any) -> None:
        nonlocal leaving
        leaving = True
        try:
            leave(context, *error)
        finally:
            leaving = False
        if error[0] is None:
            flush()
            then()

    with (
        mock.patch.object(torch.cuda.CUDAGraph, "capture_end", checked_end),
        mock.patch.object(torch.cuda.graph, "__exit__", checked_leave),
    ):
        yield
