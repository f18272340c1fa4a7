"""A watched command's descendants, and which of them use a GPU without the collector."""

import contextlib
import ctypes
import os
from collections.abc import Container
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36


class Family:
    def __init__(self, folder: Path) -> None:
        """From now on an orphan becomes our child, so a process that detaches is still found."""
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._folder = folder.name
        self._suspects: dict[int, list[str]] = {}
        self.living: list[psutil.Process] = []

    def look(self, followed: Container[int], root: int, ours: Container[int]) -> None:
        """`root` is waited for elsewhere. `ours` are children of this process that are not the command's."""
        self.living = []
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error, OSError):
                if process.pid in ours:
                    continue
                if process.status() != psutil.STATUS_ZOMBIE:
                    self.living.append(process)
                    if process.pid not in followed and self._uses_gpu_alone(process.pid):
                        self._suspects[process.pid] = process.cmdline()
                elif process.pid != root and process.ppid() == os.getpid():
                    os.waitpid(process.pid, os.WNOHANG)

    def unfollowed(self, followed: Container[int]) -> dict[int, list[str]]:
        """The command of each by its id. The driver opens the GPU a moment before it loads the collector."""
        return {pid: command for pid, command in self._suspects.items() if pid not in followed}

    def _uses_gpu_alone(self, pid: int) -> bool:
        """A fork of a CUDA process, such as a loader's worker, only has its parent's mappings."""
        maps = Path(f"/proc/{pid}/maps").read_text(errors="replace")
        return "/libcuda.so" in maps and "/dev/nvidia" in maps and self._folder not in maps
