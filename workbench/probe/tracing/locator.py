"""What the reducer must ask of this machine: whose code a file is, and the lines of native code."""

import functools
from pathlib import Path

from workbench.analysis.reduce.stacks import Frame
from workbench.graphs.state.code import holds_packages
from workbench.probe.sites import Sites
from workbench.probe.tracing.symbols import Symbols


class FileLocator:
    def __init__(self, sites: Sites) -> None:
        self._sites, self._symbols = sites, Symbols()

    @property
    def pids(self) -> set[int]:
        return self._symbols.pids

    def owns(self, file: str) -> bool:
        return self._sites.owns(file)

    def site(self, frame: Frame) -> int:
        return self._sites.at(frame.file, frame.line, frame.function)

    def installed_as(self, file: str) -> str:
        return _installed_as(file)

    def native(self, binary: str, offset: int) -> list[Frame]:
        return self._symbols.frames(binary, offset)

    def close(self) -> None:
        self._symbols.close()


@functools.cache
def _installed_as(file: str) -> str:
    path = Path(file)
    folders = path.parents if path.is_absolute() else ()
    return next((path.relative_to(folder).as_posix() for folder in folders if holds_packages(folder)), "")
