"""What Python knows of torch's captures: the exception that ended one, and the process's rank and libraries.

It wraps torch's own methods. A callback from the collector would wait for the GIL under whatever locks its caller has.
"""

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import Any

from .allocators import Allocators
from .collector import Collector
from .imports import when_imported

_LIBRARIES = ("torch", "triton", "cupy", "jax")


class Captures:
    def __init__(self, collector: Collector, allocators: Allocators) -> None:
        self._collector, self._allocators = collector, allocators
        self._handling = 0  # the id of an exception that was being handled before the capture, and so is not its own
        self._about: dict[str, Any] = {}
        self._is_on = False

    def start(self) -> None:
        self._is_on = True
        when_imported("torch", self._wrap)

    def stop(self) -> None:
        self._is_on = False
        if torch := sys.modules.get("torch"):
            for name in ("capture_begin", "capture_end"):
                if getattr(method := getattr(torch.cuda.CUDAGraph, name), "_workbench_owner", None) is self:
                    setattr(torch.cuda.CUDAGraph, name, method.__wrapped__)

    def _wrap(self) -> None:
        graph = sys.modules["torch"].cuda.CUDAGraph
        begin, end = graph.capture_begin, graph.capture_end

        @functools.wraps(begin)
        def capture_begin(*args: Any, **kwargs: Any) -> Any:
            with self._harmless():
                self._handling = id(sys.exc_info()[1])
                self._introduce()
            return begin(*args, **kwargs)

        @functools.wraps(end)
        def capture_end(*args: Any, **kwargs: Any) -> Any:
            error = sys.exc_info()[1]
            if isinstance(error, Exception) and id(error) != self._handling:
                with self._harmless():
                    self._collector.note({"raised": describe(error)})
            del error
            result = end(*args, **kwargs)
            with self._harmless():
                self._allocators.after_capture()
            return result

        for name, method in (("capture_begin", capture_begin), ("capture_end", capture_end)) if self._is_on else ():
            method._workbench_owner = self  # type: ignore[attr-defined]
            setattr(graph, name, method)

    @contextlib.contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            release_frames(error)
            self._collector.note({"fault": first_line(error)})

    def _introduce(self) -> None:
        versions = {name: getattr(sys.modules.get(name), "__version__", "") for name in _LIBRARIES}
        versions = {name: version.partition("+")[0] for name, version in versions.items() if version}
        about: dict[str, Any] = {"versions": {"python": sys.version.split()[0], **versions}}
        distributed: Any = sys.modules.get("torch.distributed")
        if hasattr(distributed, "is_initialized") and distributed.is_initialized():
            about["rank"] = distributed.get_rank()
        if about != self._about:
            self._collector.note(about)
            self._about = about


def describe(error: BaseException) -> dict[str, Any]:
    """Its first line, its stack from the inside out, and the first lines of the exceptions that led to it."""
    stack, step = [], error.__traceback__
    while step is not None:
        code = step.tb_frame.f_code
        stack.append((code.co_filename, step.tb_lineno or 0, code.co_name, code.co_firstlineno))
        step = step.tb_next
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) is not None and cause not in chain:
        chain.append(cause)
    return {"message": first_line(error), "stack": stack[::-1], "causes": [first_line(each) for each in chain[1:]]}


def first_line(error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0][:400]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def release_frames(error: BaseException | None) -> None:
    """From Python 3.12, an exception that met a generator's context manager is in a cycle with its callers' frames.

    The program's tensors would live until the next collection. An exception of its own, further down, stays whole.
    """
    while error is not None and error.__traceback__ is not None:
        error.__traceback__ = None
        error = error.__context__ if error.__suppress_context__ else None
