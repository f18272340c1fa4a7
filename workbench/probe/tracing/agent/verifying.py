"""Starts `probe.verify` in this process, and links it to the collector."""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from typing import Any

from .allocators import Allocators
from .collector import TORCH, Collector

VERIFY_VARIABLE = "WORKBENCH_VERIFY"
_PACKAGE = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4, "__init__.py"))


class _Link:
    def __init__(self, collector: Collector, allocators: Allocators) -> None:
        self._collector = collector
        self.note, self.captured_kernels, self.is_pooled = (
            collector.note,
            collector.captured_kernels,
            allocators.is_pooled,
        )

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        self._collector.hide(True)
        try:
            yield
        finally:
            self._collector.hide(False)

    def release(self, address: int) -> None:
        self._collector.released(TORCH, address)


def start_verifying(collector: Collector, allocators: Allocators) -> Any:
    """Gives the hooks, whose `remove` ends it. In another environment our package is loaded by its path."""
    if importlib.util.find_spec("workbench") is None:
        spec = importlib.util.spec_from_file_location("workbench", _PACKAGE)
        assert spec and spec.loader
        package = sys.modules["workbench"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
    from workbench.probe.verify.hooks import Hooks

    hooks = Hooks(_Link(collector, allocators))
    hooks.install()
    return hooks
