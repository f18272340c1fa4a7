"""Runs something once a module has been imported, without importing it."""

import contextlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


def when_imported(name: str, then: Callable[[], object]) -> None:
    if name in sys.modules:
        then()
    else:
        sys.meta_path.insert(0, _Hook(name, then))


class _Hook:
    def __init__(self, name: str, then: Callable[[], object]) -> None:
        self._name, self._then, self._searching = name, then, False

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                sys.meta_path.remove(self)
                with contextlib.suppress(Exception):  # a module of that name may be quite another
                    self._then()

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec
