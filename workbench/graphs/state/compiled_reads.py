"""What code from `torch.compile` depends on. It runs none of the Python that it stands for, so each function that can
be reached from what was compiled counts as run, with each name that it mentions."""

import contextvars
import dataclasses
import types
from typing import Any

from workbench.graphs.state.bytecode import lines_of
from workbench.graphs.state.code import is_builtin_file, names_in
from workbench.graphs.state.dependencies import DictUse
from workbench.graphs.state.holders import is_array
from workbench.graphs.state.reach import Slot, is_closed
from workbench.graphs.state.reads import UNKNOWN, Reads

_INLINED_FROM_TORCH = ("torch.nn.modules.", "torch.nn.utils.", "torch.optim.")
_BY_NAME = {"getattr", "hasattr", "vars", "attrgetter"}
# These mention all of an object's attributes, so they count only where they could run. Nothing is computed from text.
_CONSTRUCTORS, _TEXT = ("__new__", "__init__"), ("__repr__", "__str__", "__format__")


class CompiledReads(Reads):
    """Adds to the dependencies of `followed`. To draw from a generator or an iterator, or to log, the compiler goes
    back to Python, so those are left to that one."""

    def __init__(self, followed: Reads) -> None:
        super().__init__(lambda _: None)
        self.dependencies, self._lasting = followed.dependencies, followed._lasting
        self._classes: set[type] = set()  # of the objects that were met

    def lasts(self, value: Any, name: str) -> Any:
        self.escape(super().lasts(value, name))
        return value

    def entry(self, use: DictUse, key: Any, *, store: bool = False) -> Any:
        return self._may_construct(super().entry(use, key, store=store))

    def slot(self, slot: Slot, *, store: bool = False) -> Any:
        found = super().slot(slot, store=store)
        return found if slot.key == "__class__" else self._may_construct(found)

    def _may_construct(self, value: Any) -> Any:
        for name in (*_CONSTRUCTORS, "__eq__") if issubclass(type(value), type) else ():
            self._inherit(value, name)
        return value

    def _take_special(self, kind: type, name: str) -> None:
        """A dataclass equals only another of its class."""
        if name not in _CONSTRUCTORS + _TEXT and not (name == "__eq__" and dataclasses.is_dataclass(kind)):
            self._inherit(kind, name)

    def _open_object(self, value: Any) -> None:
        super()._open_object(value)
        self._open_registries(value)
        if type(value) in self._classes:
            self._inherit(type(value), "__eq__")
        self._classes.add(type(value))

    def _watch_state(self, value: Any, name: str) -> None:
        if type(value) is contextvars.ContextVar or is_array(type(value)):
            super()._watch_state(value, name)

    def _open_function(self, function: types.FunctionType, name: str) -> None:
        super()._open_function(function, name)
        code, module = function.__code__, function.__globals__.get("__name__", "")
        if is_closed(module):
            return
        for variable, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self.escape(self.slot(Slot(cell, "cell_contents", False, variable)))
        if (builtin := is_builtin_file(code.co_filename)) and not module.startswith(_INLINED_FROM_TORCH):
            return
        for each in names_in(code):
            if each in function.__globals__:
                self.escape(self.entry(self.namespace(function.__globals__, ""), each))
            if each not in _CONSTRUCTORS and not (builtin and each == "__dict__"):  # registries are open already
                self.anywhere(each)
        if not builtin and _BY_NAME.intersection(names_in(code)):
            self._look_up_by_name(code)

    def _look_up_by_name(self, code: types.CodeType) -> None:
        for kind, name in (step for use in lines_of(code).uses for step in use.path.steps):
            if kind == "attribute" and not isinstance(name, str) and name.scope != "constant":
                self.every_attribute(UNKNOWN)
            elif kind == "attribute":
                self.anywhere(name if isinstance(name, str) else name.root)
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                self._look_up_by_name(inner)
