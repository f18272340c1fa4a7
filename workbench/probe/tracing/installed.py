"""Lines of installed code, for launches that have none of the user's behind them, as when the step is a stock model."""

import functools
from collections import defaultdict, deque
from pathlib import Path
from types import FrameType

from workbench.graphs.state.code import holds_packages
from workbench.records.events import Emit, InstalledLines

_PROBE = str(Path(__file__).parents[1])
_BENEATH_MODELS = ("torch/", "triton/", "workbench/")


class Installed:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._noted: deque[tuple[str, int]] = deque()  # launching threads add, while another may write

    def note(self, correlation: int, frame: FrameType | None) -> None:
        if line := _line(frame):
            self._noted.append((line, correlation))

    def write(self) -> None:
        launches = defaultdict(list)
        while self._noted:
            line, correlation = self._noted.popleft()
            launches[line].append(correlation)
        if launches:
            self._emit(InstalledLines(dict(launches)))


def _line(frame: FrameType | None) -> str:
    """The innermost line of a model's package or, for a model made of torch's own modules, the innermost `forward`."""
    layer = ""
    while frame is not None and not frame.f_code.co_filename.startswith(_PROBE):  # which called the step
        code = frame.f_code
        if file := _installed_as(code.co_filename):
            if not file.startswith(_BENEATH_MODELS):
                return f"{file}:{frame.f_lineno}, in {code.co_name}"
            if not layer and code.co_name == "forward":
                layer = f"{file}:{frame.f_lineno}, in forward"
        frame = frame.f_back
    return layer


@functools.cache
def _installed_as(file: str) -> str:
    """Its path from the folder that holds its package, or nothing."""
    path = Path(file)
    folders = path.parents if path.is_absolute() else ()
    return next((path.relative_to(folder).as_posix() for folder in folders if holds_packages(folder)), "")
