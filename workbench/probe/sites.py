"""Which line of the user's own code is behind a stack."""

import linecache
import os
import threading
import traceback
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType

from workbench.graphs.state.code import holds_packages
from workbench.probe.tracing.agent.captures import first_line as first_line
from workbench.records.events import Emit, Site, Source

_OURS = Path(__file__).resolve().parents[1]
_LONGEST_SOURCE = 1 << 20


class Sites:
    """Numbers the lines that it is asked about, and emits each, and its file's source, once."""

    def __init__(self, emit: Emit, entry: str = "") -> None:
        self._emit, self._entry = emit, entry
        self._ids: dict[tuple[str, int], int] = {}
        self._owned: dict[str, bool] = {}
        self._sent: set[str] = set()
        self._lock = threading.RLock()
        if entry:
            self.send_source(entry)

    def owns(self, file: str) -> bool:
        if (owned := self._owned.get(file)) is None:
            owned = self._owned[file] = is_users(file, self._entry)
        return owned

    def frames(self, frame: FrameType | None) -> Iterator[FrameType]:
        """The user's frames, innermost first."""
        while frame is not None:
            if self.owns(frame.f_code.co_filename):
                yield frame
            frame = frame.f_back

    def of_frame(self, frame: FrameType | None) -> int:
        for own in self.frames(frame):
            return self.at(own.f_code.co_filename, own.f_lineno, own.f_code.co_name)
        return 0

    def of_stack(self, stack: Iterable[tuple[str, int, str]]) -> int:
        """From file, line and function, innermost first."""
        return next((self.at(*entry) for entry in stack if self.owns(entry[0])), 0)

    def of_error(self, error: BaseException) -> int:
        return self.of_stack(_stack(error))

    def at(self, file: str, line: int, function: str) -> int:
        if known := self._ids.get((file, line)):
            return known
        with self._lock:
            site = self._ids.setdefault((file, line), len(self._ids) + 1)
            self.send_source(file)
            self._emit(Site(site, _absolute(file), line, function))
        return site

    def place(self, site: int) -> tuple[str, int]:
        """The file and line of an id."""
        return next((place for place, known in self._ids.items() if known == site), ("", 0))

    def send_source(self, file: str) -> None:
        if file not in self._sent:
            self._sent.add(file)
            linecache.checkcache(file)
            self._emit(Source(_absolute(file), "".join(linecache.getlines(file))[:_LONGEST_SOURCE]))


def is_users(file: str, entry: str = "") -> bool:
    """The experiment and the files beside it, and whatever else is not installed, generated or ours."""
    if file.startswith("<"):
        return file.startswith(("<ipython", "<stdin"))
    path = Path(file).resolve()
    if entry and path.parent == Path(entry).resolve().parent:
        return True
    generated = os.environ.get("TORCHINDUCTOR_CACHE_DIR")
    if "torchinductor_" in file or (generated and file.startswith(generated)) or path.suffix in (".pyx", ".pxi"):
        return False
    if path.parent.name == "bin" and not path.suffix and (path.parent / "python3").exists():
        return False  # the launcher of an installed command, such as pytest
    return not any(folder == _OURS or _is_standard(folder) or holds_packages(folder) for folder in path.parents)


def _is_standard(folder: Path) -> bool:
    """Whether it is the standard library of any Python, since a watched program may have another."""
    return folder.name.startswith("python3") and (folder / "os.py").exists()


def print_error(error: BaseException) -> None:
    """Its traceback, for the run's log. Our own frames stay only if none is the user's: then the fault may be ours."""
    whole = traceback.TracebackException.from_exception(error)
    part: traceback.TracebackException | None = whole
    while part:
        if any(is_users(frame.filename) for frame in part.stack):
            part.stack[:] = [frame for frame in part.stack if _OURS not in Path(frame.filename).resolve().parents]
        part = part.__cause__ or part.__context__
    whole.print()


def describe_error(error: BaseException, entry: str = "") -> str:
    """One line, with the user's line if the error passed through one."""
    where = next((f" ({Path(file).name}:{line})" for file, line, _ in _stack(error) if is_users(file, entry)), "")
    return first_line(error) + where


def _stack(error: BaseException) -> list[tuple[str, int, str]]:
    steps = traceback.walk_tb(error.__traceback__)
    return [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in steps][::-1]


def _absolute(file: str) -> str:
    return file if file.startswith("<") else os.path.abspath(file)
