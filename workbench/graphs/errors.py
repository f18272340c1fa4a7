"""How the transform says that it cannot do something."""

import os
import sys
import warnings
from typing import Any

PACKAGE = os.path.dirname(__file__) + os.sep


class EagerWarning(UserWarning):
    """A call that was meant to be graphed stays eager, or a replay keeps its prologue. Results are still right."""


class ReplayError(RuntimeError):
    """An eager operator gave a result that the regions after it cannot take, in a call that cannot be made again."""


class Refusal(BaseException):
    """Why a call stays eager. It passes through the user's code, whose `except Exception` must not swallow it."""


def warn(message: str) -> None:
    """At the line that called into this package."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, EagerWarning, stacklevel=level)


def first_line(error: BaseException) -> str:
    text = str(error).strip().partition("\n")[0][:300]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
