"""Notes whether autocast is on in the Python that runs inside an operator, such as a composite's kernel.

Torch hides autocast from a dispatch mode, and tells it only the state at the outermost operator. That is wrong for the
operators which such a kernel calls, if it has switched autocast on or off. In an extension's C++ nothing can be noted.
"""

import dis
import functools
import itertools
import re
import sys
import types
from collections.abc import Callable
from typing import Any, Self, TypeVar

import torch

from workbench.graphs.cuda.internals import hide_from_compiler, without_modes
from workbench.graphs.errors import PACKAGE
from workbench.graphs.optrace.describe import decompose
from workbench.graphs.optrace.extensions import hidden_autocast
from workbench.graphs.state.code import is_builtin_file

DEVICES = ("cuda", "cpu")
_OPERATOR_CALLS = {id(kind.__call__.__code__) for kind in (torch._ops.OpOverload, torch._ops.OpOverloadPacket)}
_ENTRANCES = {*_OPERATOR_CALLS, id(decompose.__code__)}
_OPENS_BLOCK = torch.autocast.__enter__.__code__
_CALL_AFTER_STATEMENT = re.compile(r"(POP_TOP|STORE_).*(CALL|BINARY_OP)")  # in the instructions of one line
_T = TypeVar("_T")


def enabled_devices() -> list[str]:
    return list(filter(torch.is_autocast_enabled, DEVICES))


def overloads_called(frame: types.FrameType | None) -> list[Any]:
    """Those that this frame may run, if it is the call of an operator."""
    if frame is None or id(frame.f_code) not in _OPERATOR_CALLS:
        return []
    if isinstance(called := frame.f_locals["self"], torch._ops.OpOverload):
        return [called]
    return [getattr(called, name) for name in called.overloads()]


@functools.lru_cache(4096)
def _has_compound_line(code: types.CodeType) -> bool:
    """Such as `with guard: call()`, on which autocast can change with no line event and no frame to show it."""
    if is_builtin_file(code.co_filename):
        return False
    lines = itertools.groupby(dis.get_instructions(code), lambda each: each.positions and each.positions.lineno)
    return any(_CALL_AFTER_STATEMENT.search(" ".join(each.opname for each in line)) for _, line in lines)


def without_debugger(function: Callable[..., _T], *args: Any) -> _T:
    """Calls it with no trace function, and so that one which it sets is heard. At a debugger's prompt none would be."""
    before = sys.gettrace()
    sys.settrace(None)
    try:
        return sys.call_tracing(function, args)
    finally:
        sys.settrace(sys.gettrace() or before)  # a `breakpoint()` may have set another


class AutocastNotes:
    """Enter it round each run of one piece of code, inside `without_debugger` and any trace function of our own.

    Tracing is slow, so it is left out once a whole run has called no custom operator and had no autocast, for as long
    as the code takes the same path. Set `always` if data could steer it otherwise than by the numbers given to `read`.
    If it `may_unrecord`, an operator whose C++ hides autocast runs with no mode, and `unrecorded` says why.
    """

    def __init__(self, *, may_unrecord: bool = False) -> None:
        self.needed, self.unrecorded, self._may_unrecord = True, "", may_unrecord
        self.always = False
        self._outer: Any = None
        self._numbers: list[complex] = []  # that this run has read
        self._usual: list[complex] = []  # those of an earlier run that needed no notes. A capture gives none

    @property
    def may_trace(self) -> bool:
        """In a run that begins now."""
        return self._traces_all() or bool(self._usual)

    def read(self, number: complex) -> None:
        """An operator hands this to Python, which may take a new path unless it is the usual one."""
        at = len(self._numbers)
        self._numbers.append(number)
        if self._usual[at : at + 1] != [number] and in_use() is not self:
            self._begin()

    def __enter__(self) -> None:
        if self._traces_all():
            self.needed = False
            self._begin()

    def _traces_all(self) -> bool:
        return self.needed or self.always or bool(enabled_devices())

    def _begin(self) -> None:
        for function in (AutocastNotes.__call__, Note.__call__):
            hide_from_compiler(function)
        self._outer = sys.gettrace()
        sys.settrace(self)

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if in_use() is self:
            sys.settrace(self._outer)
        self.needed, self._outer = self.needed or error is not None, None
        self._usual, self._numbers = [] if self.needed else self._numbers or self._usual, []

    def __call__(self, frame: types.FrameType, event: str, argument: Any) -> Any:
        inner, code, caller = self._outer and self._outer(frame, event, argument), frame.f_code, frame.f_back
        inside = code.co_name == "__torch_dispatch__" or (caller and type(caller.f_trace) is Note)
        inside = id(code) in _ENTRANCES or (inside and not code.co_filename.startswith(PACKAGE))
        if inside and torch._C._len_torch_dispatch_stack():
            called = overloads_called(frame)
            if called and called[0].namespace == "profiler":  # round each optimiser's step. It calls no other
                return inner
            self.needed = True
            for func in called if self._may_unrecord else ():
                if reason := hidden_autocast(func, enabled_devices()):
                    self.unrecorded = reason
                    return without_modes(frame)
            if _has_compound_line(code):  # only then, since it slows all later tracing in Python 3.12
                frame.f_trace_opcodes = True
                sys.settrace(sys.gettrace())  # or 3.12 would not notice
            return Note(inner)
        self.needed |= code is _OPENS_BLOCK
        return inner


def in_use() -> AutocastNotes | None:
    """On this thread."""
    return notes if isinstance(notes := sys.gettrace(), AutocastNotes) else None


class Note:
    """A frame's trace function. `__wrapped__` is the one that it would have had."""

    __slots__ = ("__wrapped__", "enabled")

    def __init__(self, inner: Any) -> None:
        self.__wrapped__, self.enabled = inner, enabled_devices()

    def __call__(self, frame: types.FrameType, event: str, argument: Any) -> Self:
        self.enabled = enabled_devices()
        if self.__wrapped__ and event != "opcode":
            self.__wrapped__ = self.__wrapped__(frame, event, argument) or self.__wrapped__
        return self
