"""CUDA Graph Workbench: is all the work in the graph, is the replay right, and is it faster?

These names load on first use, so that importing the package costs nothing and needs no torch.
"""

import importlib
import random
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from workbench import graphs as graphs
    from workbench import testing as testing
    from workbench.api.here import check as check
    from workbench.api.here import watch as watch
    from workbench.api.results import Result as Result
    from workbench.api.stored import compare as compare
    from workbench.api.stored import export as export
    from workbench.api.stored import import_file as import_file
    from workbench.api.stored import run as run
    from workbench.api.stored import runs as runs
    from workbench.api.stored import show as show
    from workbench.records.errors import BadInput as BadInput
    from workbench.records.errors import DroppedLaunch as DroppedLaunch
    from workbench.records.errors import NoGpu as NoGpu
    from workbench.records.errors import WorkbenchError as WorkbenchError
    from workbench.records.workload import Workload as Workload

_HOMES = {
    "api.here": ("check", "watch"),
    "api.results": ("Result",),
    "api.stored": ("compare", "export", "import_file", "run", "runs", "show"),
    "records.errors": ("BadInput", "DroppedLaunch", "NoGpu", "WorkbenchError"),
    "records.workload": ("Workload",),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    if name in ("graphs", "testing"):
        return _imported(name)
    for home, names in _HOMES.items():
        if name in names:
            return getattr(_imported(home), name)
    raise AttributeError(f"module 'workbench' has no attribute {name!r}")


def _imported(module: str) -> Any:
    """rich draws from `random` as it is imported, which would move a seeded program's numbers."""
    state = random.getstate()
    try:
        return importlib.import_module(f"workbench.{module}")
    finally:
        random.setstate(state)


def __dir__() -> list[str]:
    return sorted([*__all__, "graphs", "testing"])
