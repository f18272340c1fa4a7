"""Shows Triton's launches to the recorder. They bypass the dispatcher, and their scalars freeze like any others."""

import functools
import sys
from typing import Any

from workbench.graphs.optrace.eager_functions import active


def watch_launches() -> None:
    """Triton's own hooks are not given the arguments. The wrapper stays, and does nothing outside a recording."""
    kernel = getattr(sys.modules.get("triton.runtime.jit"), "JITFunction", None)
    if kernel is None or hasattr(kernel.run, "_workbench_watched"):
        return
    run = kernel.run

    @functools.wraps(run)
    def watched(self: Any, *args: Any, **kwargs: Any) -> Any:
        if active.recorder is None or kwargs.get("warmup"):
            return run(self, *args, **kwargs)
        arguments = dict(zip(self.arg_names, args, strict=False)) | kwargs
        arguments.pop("warmup", None)
        return active.recorder.launch(f"triton.{self.__name__}", arguments, lambda: run(self, *args, **kwargs))

    watched._workbench_watched = True  # type: ignore[attr-defined]
    kernel.run = watched
