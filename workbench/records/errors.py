"""Errors whose message is written for the user and shown without a traceback."""


class WorkbenchError(Exception):
    """Something could not be done. The message says why, and what to do about it."""

    exit_code = 3


class BadInput(WorkbenchError):
    """A file, name, parameter or option that the user gave is wrong."""

    exit_code = 2


class NoGpu(WorkbenchError):
    """The work needs a GPU, or a part of the GPU stack, that this machine lacks."""


class StoreError(WorkbenchError):
    """The store is locked, damaged, full or from a newer version."""


class Conflict(WorkbenchError):
    """What was to be changed is no longer as its editor last saw it."""


class ReadOnly(WorkbenchError):
    """A read-only workbench was asked to run or change something."""

    def __init__(self, message: str = "This workbench is read-only: it cannot run, import, change or delete.") -> None:
        super().__init__(message)


class DroppedLaunch(WorkbenchError):
    """A capture under `workbench.watch(strict=True)` left a launch out of its graph."""

    exit_code = 1
