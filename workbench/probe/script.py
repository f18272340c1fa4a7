"""Runs a script as `python` would, under the tracer."""

import atexit
import builtins
import importlib.machinery
import os
import signal
import sys
import types

from workbench.probe.environment import environment
from workbench.probe.sites import Sites, describe_error
from workbench.probe.tracing.tracer import Tracer
from workbench.records.events import Emit, Failure, Intent, Stage
from workbench.records.task import Task


def run_script(task: Task, emit: Emit) -> None:
    emit(Intent("watch"))
    emit(environment(on_gpu=True))
    path = os.path.abspath(task.path)  # as `python` makes it, for all but sys.argv[0]
    tracer, owner = Tracer(emit, Sites(emit, path), everything=True).__enter__(), os.getpid()
    # Registered first, so it runs last: after the script's threads and its own exit handlers.
    atexit.register(lambda: tracer.__exit__() if os.getpid() == owner else None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    emit(Stage("Running the script"))
    try:
        _execute(path, [task.path, *task.arguments])
    except SystemExit as exit_:
        if exit_.code not in (None, 0):
            emit(Failure(f"The script exited with {exit_.code}."))
        raise
    except BaseException as error:
        tracer.captures.abandon(error)
        if not isinstance(error, KeyboardInterrupt):
            emit(Failure(f"The script raised {describe_error(error, path)}"))
        sys.excepthook(type(error), error.with_traceback(_from_script(error)), error.__traceback__)
        sys.exit(1)


def _execute(path: str, argv: list[str]) -> None:
    """Unlike runpy, leaves `__main__` in place afterwards, for the script's threads and exit handlers."""
    module = types.ModuleType("__main__")
    loader = importlib.machinery.SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __loader__=loader, __cached__=None, __builtins__=builtins)
    sys.modules["__probe__"], sys.modules["__main__"] = sys.modules["__main__"], module
    sys.argv = argv
    sys.path[:] = [os.path.dirname(os.path.realpath(path)), *sys.path[0 if sys.flags.safe_path else 1 :]]
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(module))


def _from_script(error: BaseException) -> types.TracebackType | None:
    """The traceback without our own frames."""
    step = error.__traceback__
    while step is not None and step.tb_frame.f_code.co_filename == __file__:
        step = step.tb_next
    return step
