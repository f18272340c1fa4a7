"""What Python knows as a capture ends: the exception that ended it, and the process's rank and libraries."""

import platform
import sys
from typing import Any

from .allocators import Allocators
from .collector import Collector

_LIBRARIES = ("torch", "triton", "cupy", "jax")


class Captures:
    def __init__(self, collector: Collector, allocators: Allocators) -> None:
        self._collector, self._allocators = collector, allocators
        self._handling = 0  # the id of an exception that was being handled before the capture, and so is not its own
        self._about: dict[str, Any] = {}

    def hear(self, has_ended: int, driver_allocations: int, uses_host_memory: int) -> None:
        error = sys.exc_info()[1]
        if not has_ended:
            self._handling = id(error)
            self._introduce()
        elif isinstance(error, Exception) and id(error) != self._handling:
            self._collector.note({"raised": describe(error)})
        else:
            self._allocators.after_capture(driver_allocations, bool(uses_host_memory))

    def _introduce(self) -> None:
        versions = {name: getattr(sys.modules.get(name), "__version__", "") for name in _LIBRARIES}
        versions = {name: version.partition("+")[0] for name, version in versions.items() if version}
        about: dict[str, Any] = {"versions": {"python": platform.python_version(), **versions}}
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
