"""A one-line gate for a test suite."""

from collections.abc import Callable
from typing import Any

from workbench.api.here import check
from workbench.api.results import Result
from workbench.records.workload import Workload

__all__ = ["assert_graph_sound"]


def assert_graph_sound(subject: Callable[..., Any] | Workload, /, *args: Any, **kwargs: Any) -> Result:
    """`workbench.check`, which fails with the findings unless it is `sound`. No evidence, or no GPU, is no pass."""
    __tracebackhide__ = True
    result = check(subject, *args, **kwargs)
    if result.verdict != "sound":
        raise AssertionError(repr(result))
    return result
