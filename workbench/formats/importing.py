"""Opens any file that we can read, by its content and never by its name."""

import hashlib
import io
import itertools
import json
import re
import shlex
import stat
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path, PurePath
from typing import IO

from workbench.formats import streams
from workbench.formats.bundle import BundledRun, read_bundle
from workbench.formats.traces.chrome import read_chrome
from workbench.formats.traces.inference import to_events
from workbench.formats.traces.nsight import read_nsight
from workbench.formats.traces.trace import Trace
from workbench.records.errors import BadInput
from workbench.records.recording import encode
from workbench.records.run import Run

_SQLITE = b"SQLite format 3\0"
_REPORT = re.compile(rb"NVIDIA .{0,30}Report")
_KNOWN = (
    "The workbench opens torch.profiler traces (.json, .json.gz), Nsight Systems exports (.sqlite) and its own bundles"
)
_FOREIGN = (
    (rb"\x80[\x02-\x05]", "it is a pickle, which is never opened, since that could run code"),
    (rb"BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|\x1f\x8b|(?s:.{257})ustar", "it is an archive. Unpack it first"),
    (rb"version https://git-lfs", "it is a Git LFS pointer. Fetch the file with `git lfs pull`"),
    (rb"(?ms).*?^(def |import |class |experiment ?=)", "it is an experiment or a config, which is for `workbench run`"),
)


def read_file(source: bytes | Path, name: str) -> list[BundledRun]:
    """The runs in a trace or a bundle. `name` is for messages and for naming a trace's run, and is never opened."""
    try:
        with _opened(source) as file:
            if file.read(2) != b"PK":
                return [_as_run(_read_trace(file, source, name), name)]
    except BadInput as error:
        raise BadInput(f"{name}: {str(error).rstrip('.')}.") from None
    except FileNotFoundError:
        raise BadInput(f"{name}: there is no such file.") from None
    except OSError as error:
        raise BadInput(f"{name}: it cannot be read ({error.strerror}).") from None
    return read_bundle(source, name)


def _opened(source: bytes | Path) -> IO[bytes]:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if not stat.S_ISREG(source.stat().st_mode):
        raise BadInput("this is not a file")
    return source.open("rb")


def _read_trace(file: IO[bytes], source: bytes | Path, name: str) -> Trace:
    blocks = streams.unpacked(file)
    first = next(blocks, b"")
    if first.startswith(_SQLITE):
        return _read_database(itertools.chain([first], blocks), source)
    text = first[:65536].decode(json.detect_encoding(first), "replace").lstrip()
    if text.startswith(("{", "[")):
        return read_chrome(streams.as_utf8(first, blocks))
    if not text:
        raise BadInput("it is empty")
    raise BadInput(_foreign(first[:4096], name))


def _read_database(blocks: Iterator[bytes], source: bytes | Path) -> Trace:
    """SQLite needs a plain file, so an upload or a gzipped export is copied to one."""
    if isinstance(source, Path):
        with source.open("rb") as file:
            if file.read(len(_SQLITE)) == _SQLITE:
                return read_nsight(source)
    with tempfile.NamedTemporaryFile(suffix=".sqlite") as copy:
        copy.writelines(blocks)
        copy.flush()
        return read_nsight(Path(copy.name))


def _foreign(head: bytes, name: str) -> str:
    if _REPORT.match(head) or name.lower().endswith((".nsys-rep", ".qdrep")):
        target = re.sub(r"\.[^./]*$", "", name) + ".sqlite"
        command = shlex.join(["nsys", "export", "--type", "sqlite", "--output", target, name])
        return f"only Nsight Systems reads its own reports. Run `{command}`, and import the result"
    causes = (cause for pattern, cause in _FOREIGN if re.match(pattern, head))
    return f"{next(causes, 'it is in no format that we know')}. {_KNOWN}"


def _as_run(trace: Trace, name: str) -> BundledRun:
    """The id is a hash of the evidence, so a trace that is imported again is the same run."""
    chunks, digest, now = [encode(event) for event in to_events(trace)], hashlib.sha256(), datetime.now(UTC)
    for chunk in chunks:
        digest.update(chunk)
    return BundledRun(Run(digest.hexdigest()[:12], "import", PurePath(name).name, "done", now, now), chunks)
