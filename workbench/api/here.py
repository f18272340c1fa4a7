"""Checks that run in the calling process."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any

from workbench.api.results import LocalResult
from workbench.api.standing import StandingWatch
from workbench.formats.rendering.terminal import as_text, render
from workbench.jobs.job import new_id
from workbench.records.config import Config
from workbench.records.errors import BadInput, DroppedLaunch
from workbench.records.events import RunKind
from workbench.records.run import Run
from workbench.records.workload import Workload
from workbench.views.verdict import finding_cards


def check(subject: Callable[..., Any] | Workload, /, *args: Any, **kwargs: Any) -> LocalResult:
    """The replay check, with no timing, on `subject(*args, **kwargs)`. It and its inputs are left as they were.

    `subject` may also be a Workload, or a function that builds one from keywords, and is then called for each twin.
    Unless it has a parameter of that name, `graph` chooses the mode: "off" audits a step's own graph.

    This process cannot isolate what a child can: a device-side assert ends all use of the GPU here, and CUPTI leaves
    launches a little slower afterwards.
    """
    from workbench.probe.inline import check_here

    step = subject.step if isinstance(subject, Workload) else subject
    if not callable(step):
        raise BadInput(f"Give a model or a function, not {type(step).__name__}. workbench.run() takes a name.")
    is_mode = isinstance(kwargs.get("graph"), str) and (step is not subject or not _takes(step, "graph"))
    graph = kwargs.pop("graph") if is_mode else "capture"
    if step is not subject and (args or kwargs):
        raise BadInput("A Workload holds its own inputs, so it can be given no others.")
    name = getattr(step, "__name__" if inspect.isbuiltin(step) else "__qualname__", type(step).__qualname__)
    plain = {key: value for key, value in kwargs.items() if isinstance(value, bool | int | float | str)}
    try:
        config = Config.model_validate({"experiment": name, "graph": graph, "methods": (), "params": plain})
    except ValueError:
        raise BadInput(f"There is no graph mode {graph!r}.") from None
    with _result("experiment", name, config) as result:
        check_here(subject, args, kwargs, config, result._emit)
    return result


def _takes(function: Callable[..., Any], parameter: str) -> bool:
    try:
        return parameter in inspect.signature(getattr(function, "forward", function)).parameters
    except ValueError:  # torch's built-in functions have no signature
        return False


@contextlib.contextmanager
def watch(*, strict: bool = False, verify: bool = False) -> Iterator[LocalResult]:
    """Audits every capture and replay in the block. The result is whole once the block has ended.

    With `verify`, chosen replays are compared with their code, run eagerly.

    With `strict`, a capture that dropped a launch raises `DroppedLaunch` as it ends. One made without torch raises when
    the block ends.
    """
    from workbench.probe.inline import watch_here

    with _result("watch", "workbench.watch()") as result:
        raised = 0

        def refuse_drops() -> None:
            nonlocal raised
            if (dropped := result.launches.dropped or 0) > raised:
                raised = dropped
                raise DroppedLaunch(
                    as_text(render(finding_cards([f for f in result.findings if f.code == "dropped-launch"])))
                )

        with watch_here(result._emit, refuse_drops if strict else None, verify=verify):
            yield result
        if strict:
            refuse_drops()


@contextlib.contextmanager
def _result(kind: RunKind, name: str, config: Config | None = None) -> Iterator[LocalResult]:
    result = LocalResult(Run(new_id(), kind, name, "running", datetime.now(UTC), config=config))
    try:
        with StandingWatch.aside():
            yield result
    except BaseException as error:
        result._end(status="failed", error=f"{type(error).__name__}: {error}", finished_at=datetime.now(UTC))
        raise
    result._end(status="done", finished_at=datetime.now(UTC))
