"""Why torch.compile, though asked for CUDA graphs, left a function or a part of it without. It only logs that."""

import contextlib
import functools
import re
import sys
import traceback
from typing import Any

from .collector import Collector
from .imports import when_imported

_FRAME = re.compile(r'File "(.+)", line (\d+), in (\S+)')
_LEAD = re.compile(r"^(?:(?:skipping|disabling) cudagraphs? (?:for \w+ )?due to )+")


def follow_inductor(collector: Collector) -> None:
    told: set[str] = set()

    def tell(reason: str, traced: str, *, partly: bool) -> None:
        """The lines that Inductor traced the cause to come first, and then those that called the function."""
        if reason + traced not in told:
            told.add(reason + traced)
            stack = [(file, int(line), function) for file, line, function in _FRAME.findall(traced)][::-1]
            stack += [(each.filename, each.lineno or 0, each.name) for each in traceback.extract_stack()][::-1]
            reason = " ".join(_LEAD.sub("", reason.partition("Found from")[0]).split()).rstrip(".")
            collector.note({"skipped": {"reason": reason[:400], "stack": stack, "partly": partly}})

    when_imported("torch._inductor.cudagraph_utils", lambda: _hear_skips(tell))
    when_imported("torch._inductor.scheduler", lambda: _hear_partitions(tell))


def _hear_skips(tell: Any) -> None:
    """Other modules take this function by name, and only after this one has been imported."""
    module: Any = sys.modules["torch._inductor.cudagraph_utils"]
    if log := getattr(module, "log_cudagraph_skip_and_bump_counter", None):

        @functools.wraps(log)
        def logged(*arguments: Any, **more: Any) -> Any:
            message = " ".join(map(str, (*arguments, *more.values())))
            tell(message, message, partly=False)
            return log(*arguments, **more)

        module.log_cudagraph_skip_and_bump_counter = logged


def _hear_partitions(tell: Any) -> None:
    """Newer versions cut the graph round what they cannot capture, and skip nothing."""
    module: Any = sys.modules["torch._inductor.scheduler"]
    if ask := getattr(getattr(module, "Scheduler", None), "should_partition", None):

        @functools.wraps(ask)
        def asked(scheduler: Any, node: Any, *arguments: Any, **more: Any) -> Any:
            reason = ask(scheduler, node, *arguments, **more)
            with contextlib.suppress(Exception):  # these are Inductor's internals, and must not cost the compilation
                if (
                    isinstance(reason, str)
                    and module.config.triton.cudagraphs
                    and "cuda" in module.V.graph.device_types
                ):
                    origins = (each.meta.get("stack_trace") for part in node.get_nodes() for each in part.node.origins)
                    tell(reason, next(filter(None, origins), ""), partly=True)
            return reason

        module.Scheduler.should_partition = asked
