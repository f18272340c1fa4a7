"""How the transform says that it cannot do something."""

import os
import sys
import warnings
from typing import Any

from workbench.graphs.state.code import is_users_file

PACKAGE = os.path.dirname(__file__) + os.sep


class EagerWarning(UserWarning):
    """A call that was meant to be graphed stays eager, or a replay keeps its prologue. Results are still right."""


class ReplayError(RuntimeError):
    """An eager operator gave a result that the regions after it cannot take, in a call that cannot be made again."""


class Refusal(BaseException):
    """Why a call stays eager. It passes through the user's code, whose `except Exception` must not swallow it."""


def warn(message: str) -> None:
    """At the user's innermost line, or else at the one that called into this package."""
    frame: Any = sys._getframe()
    level, outside = 1, 0
    while frame is not None and not is_users_file(file := frame.f_code.co_filename):
        outside = outside or level * (not file.startswith(PACKAGE))
        frame, level = frame.f_back, level + 1
    warnings.warn(message, EagerWarning, stacklevel=level if frame else outside)


def first_line(error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
