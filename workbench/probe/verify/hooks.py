"""Puts the verifier round torch's and CuPy's captures and replays, and Triton's launches."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from workbench.probe.tracing.agent.captures import first_line
from workbench.probe.tracing.agent.imports import when_imported

_SUBJECT = "_workbench_subject"


class Hooks:
    """The verifier needs torch, so it is loaded at the first capture: a CuPy program may have none."""

    def __init__(self, link: Any) -> None:
        self._link, self._undo, self._is_on = link, contextlib.ExitStack(), False

    def install(self) -> None:
        self._is_on = True
        when_imported("torch", self._on_torch)
        when_imported("cupy", self._on_cupy)
        when_imported("triton.runtime.jit", self._on_triton)

    def remove(self) -> None:
        self._is_on = False
        self._undo.close()

    @functools.cached_property
    def _verifier(self) -> Any:
        from workbench.probe.verify.verifier import Verifier

        return Verifier(self._link)

    @functools.cached_property
    def _callables(self) -> Any:
        from workbench.probe.verify.callables import Callables

        return Callables()

    def _wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        """The wrapper takes the original first."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return wrapper(original, *args, **kwargs) if self._is_on else original(*args, **kwargs)

        if self._is_on:
            setattr(owner, name, wrapped)
            self._undo.callback(lambda: setattr(owner, name, original) if getattr(owner, name) is wrapped else None)

    def _on_torch(self) -> None:
        graph = sys.modules["torch"].cuda.CUDAGraph
        self._wrap(graph, "capture_begin", functools.partial(self._begin, self._begin_torch))
        self._wrap(graph, "capture_end", self._end)
        self._wrap(graph, "replay", self._replay)

    def _on_cupy(self) -> None:
        stream = sys.modules["cupy"].cuda.stream._BaseStream
        self._wrap(stream, "begin_capture", functools.partial(self._begin, self._begin_cupy))
        self._wrap(stream, "end_capture", self._end_cupy)

    def _on_triton(self) -> None:
        self._wrap(sys.modules["triton.runtime.jit"].JITFunction, "run", self._run_kernel)

    def _begin_torch(self, graph: Any) -> Any:
        import torch

        from workbench.probe.verify.callables import capturing_callables

        stream = torch.cuda.current_stream()
        begin = functools.partial(self._verifier.begin, stream.device, lambda: torch.cuda.stream(stream))
        frame = sys._getframe()
        while frame.f_code.co_filename == __file__ and frame.f_back:
            frame = frame.f_back
        making = capturing_callables(frame)
        return self._callables.begin(making, graph, begin) if making else begin()

    def _begin_cupy(self, stream: Any) -> Any:
        import torch

        torch.cuda.init()
        return self._verifier.begin(torch.device("cuda", sys.modules["cupy"].cuda.get_device_id()), lambda: stream)

    def _begin(self, start: Callable[[Any], Any], begin: Any, owner: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            vars(owner)[_SUBJECT] = start(owner)
        except Exception as error:
            vars(owner).pop(_SUBJECT, None)
            self._link.note({"unverifiable": first_line(error)})
            return begin(owner, *args, **kwargs)
        try:
            return begin(owner, *args, **kwargs)
        except BaseException:
            self._verifier.end(vars(owner).pop(_SUBJECT), failed=True)
            raise

    def _end(self, end: Any, owner: Any) -> Any:
        subject, failed = vars(owner).get(_SUBJECT), True
        try:
            result, failed = end(owner), False
            return result
        finally:
            if subject:
                self._verifier.end(subject, failed=failed)

    def _end_cupy(self, end: Any, stream: Any) -> Any:
        try:
            graph = self._end(end, stream)
        finally:
            subject = vars(stream).pop(_SUBJECT, None)
        return _CupyGraph(graph, functools.partial(self._around, subject)) if subject else graph

    def _replay(self, replay: Any, graph: Any) -> Any:
        return self._around(vars(graph).get(_SUBJECT), lambda: replay(graph))

    def _around(self, subject: Any, launch: Callable[[], Any]) -> Any:
        return self._verifier.replay(subject, launch) if subject and self._is_on else launch()

    def _run_kernel(self, run: Any, kernel: Any, *args: Any, **kwargs: Any) -> Any:
        if not kwargs.get("warmup") and "torch" in sys.modules:
            self._verifier.hear_kernel(kernel, dict(zip(kernel.arg_names, args, strict=False)) | kwargs)
        return run(kernel, *args, **kwargs)


class _CupyGraph:
    """CuPy's graph is an extension type, whose `launch` cannot be replaced."""

    def __init__(self, graph: Any, around: Callable[[Callable[[], Any]], Any]) -> None:
        self._graph, self._around = graph, around

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._graph)

    def launch(self, *args: Any, **kwargs: Any) -> Any:
        return self._around(lambda: self._graph.launch(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._graph, name)
