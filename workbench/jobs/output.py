"""What a child prints: kept as a bounded log, and passed on to a terminal."""

import contextlib
import os
import re
from dataclasses import dataclass

MAX_LOG_BYTES = 256 << 10


@dataclass(frozen=True)
class Terminal:
    """The caller's descriptors that a child's streams are joined to. None: no input, or output to the log alone."""

    stdin: int | None = None
    stdout: int | None = None
    stderr: int | None = None
    others: tuple[int, ...] = ()  # that a watched command inherits as they are, as for `<(…)`


def echo(descriptor: int | None, data: bytes) -> None:
    # A reader that has gone, such as `head`, is no reason to lose the run.
    with contextlib.suppress(OSError):
        while descriptor is not None and data:
            data = data[os.write(descriptor, data) :]


class Log:
    """The end of the output, which is where a failure shows."""

    def __init__(self) -> None:
        self.written = 0
        self._tail = bytearray()

    def write(self, data: bytes) -> None:
        self.written += len(data)
        self._tail += data
        del self._tail[:-MAX_LOG_BYTES]

    def text(self) -> str:
        tail = bytes(self._tail)
        if self.written > len(tail):  # the cut may have fallen within a secret, whose rest nothing would know
            tail = re.sub(rb"\A\S{1,4096}", b"", tail)
        cut = self.written - len(tail)
        return (f"[{cut:,} earlier bytes are left out]\n" if cut else "") + tail.decode(errors="replace")
