"""The probe inside the caller's own process, which must be left as it was found."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

from workbench.records.config import Config
from workbench.records.errors import NoGpu
from workbench.records.events import Emit, Intent
from workbench.records.workload import Workload

try:
    import torch
except ImportError as error:
    raise NoGpu("A check in this process needs torch and a GPU. Run `workbench doctor`.") from error

from workbench.probe.borrowing import borrowed
from workbench.probe.check.inputs import input_tensors, own_randomness
from workbench.probe.loading import from_function, is_workload, of_call, with_input_tuple
from workbench.probe.sites import Sites, is_users
from workbench.probe.tasks import audit, observing


def check_here(subject: Any, args: Sequence[Any], kwargs: Mapping[str, Any], config: Config, emit: Emit) -> None:
    """`subject` is a Workload, a callable that takes these inputs, or a build function that takes these parameters."""
    if torch.cuda.is_available():
        torch.cuda.init()
    with own_randomness(), contextlib.ExitStack() as stack:
        if isinstance(subject, Workload):
            builder = stack.enter_context(borrowed(with_input_tuple(subject, "Workload"), config.seed))
        elif _is_step(subject, args, kwargs):
            builder = stack.enter_context(borrowed(of_call(subject, args, kwargs), config.seed))
        else:
            builder = from_function(subject, kwargs, config.seed)
        audit(builder, config, emit, _own_file(subject.step if isinstance(subject, Workload) else subject))


def _is_step(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """A build function takes keywords alone, but so may a step. Then only what a call returns can tell."""
    if args or isinstance(function, torch.nn.Module):
        return True
    has_tensors = bool(input_tensors(list(kwargs.values())))
    if not has_tensors and "build" in getattr(function, "__name__", ""):
        return False
    try:
        with borrowed(trial := of_call(function, args, kwargs), 0):
            return not is_workload(trial.step(*trial.inputs))
    except Exception:  # the check meets it again, unless the cause is that there is no GPU, which it then says
        return has_tensors


def _own_file(function: Any) -> str:
    code = getattr(inspect.unwrap(getattr(function, "forward", function)), "__code__", None)
    return code.co_filename if code and is_users(code.co_filename) else ""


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
