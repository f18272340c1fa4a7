"""What code from `torch.compile` depends on. It runs none of the Python that it stands for, so each function that can
be reached from what was compiled counts as run, with each name that it mentions."""

import contextvars
import types
from typing import Any

from workbench.graphs.state.bytecode import lines_of
from workbench.graphs.state.code import is_builtin_file, names_in
from workbench.graphs.state.holders import is_array
from workbench.graphs.state.reach import Slot, is_closed
from workbench.graphs.state.reads import UNKNOWN, Reads

_INLINED_FROM_TORCH = ("torch.nn.modules.", "torch.nn.utils.", "torch.optim.")
_BY_NAME = {"getattr", "hasattr", "vars", "attrgetter"}


class CompiledReads(Reads):
    """Adds to the dependencies of `followed`. To draw from a generator or an iterator, or to log, the compiler goes
    back to Python, so those are left to that one."""

    def __init__(self, followed: Reads) -> None:
        super().__init__(lambda _: None)
        self.dependencies, self._lasting = followed.dependencies, followed._lasting

    def lasts(self, value: Any, name: str) -> Any:
        self.escape(super().lasts(value, name))
        return value

    def _open_object(self, value: Any) -> None:
        super()._open_object(value)
        self._open_registries(value)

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
            if not (builtin and each == "__dict__"):  # a module's registries are open already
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
