"""How a supervisor and its child talk.

The child is `python -m workbench.probe TASK_FD EVENT_FD [--ready]`, in a process group of its own. It reads one `Task`
as a line of JSON from the first descriptor, and kills its group when that descriptor closes, so it never outlives its
supervisor. It writes framed chunks to the second. Its standard output and error are the run's log. With `--ready` it
imports torch and opens the GPU while it waits. When it has done its task it writes `FINISHED`, and exits 0; else it
emits a `Failure` if it can. The exit code alone proves nothing, since the user's code can call `os._exit(0)`.
"""

import struct
from collections.abc import Iterator
from typing import IO, Any, Literal

import msgspec

_LENGTH = struct.Struct("<I")
FINISHED = b""  # the chunk that a child sends last


class Task(msgspec.Struct, frozen=True):
    """`traced` checks an experiment, and takes the `cupti` method. `clocks` takes every other method, after it."""

    kind: Literal["experiment", "watch", "calibration", "plan"]
    role: Literal["traced", "clocks"] = "traced"
    path: str = ""  # of the experiment, or of a watched script
    config: dict[str, Any] = {}  # a `Config`, with its parameters checked and of the right types
    arguments: list[str] = []  # a watched command, whole
    descriptors: list[int] = []  # of the caller's, which a watched command inherits
    verify: bool = False  # whether a watched command's replays are compared with eager
    uncapturable: bool = False  # an earlier child has reported that the capture fails


def frame(chunk: bytes) -> bytes:
    return _LENGTH.pack(len(chunk)) + chunk


def read_frames(stream: IO[bytes]) -> Iterator[bytes]:
    """Chunks until the stream ends. One that a dying child cut short is left out."""
    while len(head := stream.read(_LENGTH.size)) == _LENGTH.size:
        (length,) = _LENGTH.unpack(head)
        if len(chunk := stream.read(length)) < length:
            return
        yield chunk
