"""Follows a process's file of raw records as it grows."""

import contextlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

from workbench.analysis.reduce import raw
from workbench.records.errors import WorkbenchError

_READ_BYTES = 8 << 20


class RawFile:
    def __init__(self, path: Path) -> None:
        self.pid = int(path.stem.rpartition("-")[2])
        self.header = raw.Header()
        self._path, self._at, self._freed = path, raw.HEADER_BYTES, raw.HEADER_BYTES

    def read(self) -> Iterator[raw.Record]:
        """The records that are new. Those read are given back to the disk, so a long run does not fill it."""
        with self._path.open("r+b", buffering=0) as file:
            self.header = raw.read_header(file.read(raw.HEADER_BYTES))
            while self._at < self.header.end:
                size = raw.record_bytes(os.pread(file.fileno(), raw.HEAD.size, self._at))
                data = os.pread(file.fileno(), max(size, min(self.header.end - self._at, _READ_BYTES)), self._at)
                records, used = raw.parse(data)
                if not used:
                    raise WorkbenchError("The collector's records are cut short.")
                self._at += used
                yield from records
            if self._at - self._freed > _READ_BYTES:
                self._free(file.fileno())

    def _free(self, descriptor: int) -> None:
        start, end = (-(-self._freed // mmap.PAGESIZE) * mmap.PAGESIZE), self._at // mmap.PAGESIZE * mmap.PAGESIZE
        with contextlib.suppress(OSError), mmap.mmap(descriptor, end - start, offset=start) as part:
            part.madvise(mmap.MADV_REMOVE)
        self._freed = end
