"""Opens any file that we can read, by its content and never by its name."""

import contextlib
import dataclasses
import hashlib
import io
import itertools
import json
import re
import shlex
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path, PurePath
from typing import IO, NamedTuple

from workbench.analysis.steps.profile import check_step
from workbench.formats import limits, streams
from workbench.formats.bundle import BundledRun, read_bundle
from workbench.formats.json_array import NoArray
from workbench.formats.traces.chrome import read_chrome
from workbench.formats.traces.inference import infer, to_events
from workbench.formats.traces.nsight import read_nsight
from workbench.formats.traces.trace import Trace
from workbench.records.errors import BadInput
from workbench.records.events import Event, StepRange
from workbench.records.recording import Recording, encode
from workbench.records.run import Run

_SQLITE = b"SQLite format 3\0"
_REPORT = re.compile(rb"NVIDIA .{0,30}Report")
_TRACE_NAME = re.compile(r"(?i)\.(json|sqlite)(\.gz)?$")
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OverflowError)
_KNOWN = (
    "The workbench opens torch.profiler traces (.json, .json.gz), Nsight Systems exports (.sqlite) and its own bundles"
)
_FOREIGN = (
    (rb"\x80[\x02-\x05]", "it is a pickle, which is never opened, since that could run code"),
    (rb"BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|\x1f\x8b|(?s:.{257})ustar", "it is an archive. Unpack it first"),
    (rb"version https://git-lfs", "it is a Git LFS pointer. Fetch the file with `git lfs pull`"),
    (rb"(?ms).*?^(def |import |class |experiment ?=)", "it is an experiment or a config, which is for `workbench run`"),
)


class File(NamedTuple):
    source: bytes | Path
    name: str  # for messages and for naming a run. It is never opened


class _Foreign(BadInput):
    """It is no trace at all, as other files in a folder of traces are not."""


def read_file(source: bytes | Path, name: str) -> list[BundledRun]:
    return read_files([File(source, name)])


def read_files(files: Sequence[File], step: str = "") -> list[BundledRun]:
    """One run of all the traces among these files, folders and zips, and then the runs of each bundle.

    `step` names the range that is one step.
    """
    traces, bundled, skipped = dict[bytes, tuple[str, Trace]](), list[BundledRun](), list[str]()
    for given in files:
        with _about(given.name):
            whole = is_bundle(given)
        if whole:
            bundled += read_bundle(*given)
            continue
        found = False
        for file, alone in _unfolded(given):
            with _about(file.name):
                try:
                    trace = infer(_read_trace(file))
                except (_Foreign, NoArray):
                    if alone:
                        raise
                    skipped.append(PurePath(file.name).name)
                    continue
            traces.setdefault(_fingerprint(trace), (file.name, trace))
            found = True
        if not found:
            raise BadInput(f"{given.name}: it holds no trace. {_KNOWN}.")
    if sum(len(trace.processes) for _, trace in traces.values()) > limits.MAX_PROCESSES:
        raise BadInput(f"The traces hold more than the limit of {limits.MAX_PROCESSES:,} processes.")
    if not traces:
        if step:
            raise BadInput("A step can be named only for a trace. For a stored run, give --step to `workbench show`.")
        return bundled
    events = to_events([trace for _, trace in traces.values()])
    if step:
        check_step(Recording(events), step)
        events.append(StepRange(step))
    run = _as_run(events, _run_name(files, [name for name, _ in traces.values()]))
    log = "".join(f"Read {PurePath(name).name}\n" for name, _ in traces.values()) * (len(traces) > 1)
    log += "".join(f"Left out {name}, which is no trace\n" for name in skipped)
    return [dataclasses.replace(run, log=log), *bundled]


@contextlib.contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{name}: {str(error).rstrip('.')}.") from None
    except FileNotFoundError:
        raise BadInput(f"{name}: there is no such file.") from None
    except OSError as error:
        raise BadInput(f"{name}: it cannot be read ({error.strerror}).") from None


def _is_folder(file: File) -> bool:
    return isinstance(file.source, Path) and file.source.is_dir()


def _is_zip(file: File) -> bool:
    with _opened(file.source) as opened:
        return opened.read(2) == b"PK"


def is_bundle(file: File) -> bool:
    """A zip that cannot be listed is taken for one, and its reader says what is wrong."""
    if _is_folder(file) or not _is_zip(file):
        return False
    with _opened(file.source) as opened, contextlib.suppress(*_ZIP_DAMAGE), zipfile.ZipFile(opened) as archive:
        return any(name == "manifest.json" or re.fullmatch(r"\d+/recording", name) for name in archive.namelist())
    return True


def _unfolded(file: File) -> Iterator[tuple[File, bool]]:
    """Each file that it is or holds, and whether it was given by itself."""
    with _about(file.name):
        if isinstance(file.source, Path) and file.source.is_dir():
            inside = (path.relative_to(file.source) for path in file.source.rglob("*") if path.is_file())
            for path in _listed(inside):
                yield File(file.source / path, str(PurePath(file.name, path))), False
        elif _is_zip(file):
            yield from ((member, False) for member in _unzipped(file))
        else:
            yield file, True


def _listed(paths: Iterable[PurePath]) -> list[PurePath]:
    shown = (path for path in paths if not any(part.startswith((".", "__MACOSX")) for part in path.parts))
    if len(found := sorted(itertools.islice(shown, limits.MAX_PROCESSES + 1))) > limits.MAX_PROCESSES:
        raise BadInput(f"it holds more than the limit of {limits.MAX_PROCESSES:,} files")
    return found


def _unzipped(file: File) -> Iterator[File]:
    """One at a time, through a file of our own naming."""
    try:
        with _opened(file.source) as opened, zipfile.ZipFile(opened) as archive:
            members = {PurePath(each.filename): each for each in archive.infolist() if not each.is_dir()}
            most_bytes = max(limits.RATIO_APPLIES_FROM_BYTES, limits.MAX_PACKING_RATIO * opened.seek(0, 2))
            if sum(each.file_size for each in members.values()) > min(most_bytes, limits.MAX_UNPACKED_BYTES):
                raise BadInput(f"it unpacks to more than the limit of {limits.MAX_PACKING_RATIO} times its size")
            for path in _listed(members):
                with archive.open(members[path]) as member, tempfile.NamedTemporaryFile() as copy:
                    shutil.copyfileobj(member, copy)
                    copy.flush()
                    yield File(Path(copy.name), f"{file.name}/{path}")
    except _ZIP_DAMAGE as error:
        raise BadInput(f"the zip cannot be unpacked ({error})") from None


def _opened(source: bytes | Path) -> IO[bytes]:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if not stat.S_ISREG(source.stat().st_mode):
        raise BadInput("this is not a file")
    return source.open("rb")


def _read_trace(file: File) -> Trace:
    with _opened(file.source) as opened:
        blocks = streams.unpacked(opened)
        first = next(blocks, b"")
        if first.startswith(_SQLITE):
            return _read_database(itertools.chain([first], blocks), file.source)
        text = first[:65536].decode(json.detect_encoding(first), "replace").lstrip()
        if text.startswith(("{", "[")):
            return read_chrome(streams.as_utf8(first, blocks))
    # In a folder, a file that is named as a trace is one that a rank failed to write, and must not be passed over.
    refusal = BadInput if _TRACE_NAME.search(file.name) else _Foreign
    raise refusal(_foreign(first[:4096], file.name) if text else "it is empty")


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


def _fingerprint(trace: Trace) -> bytes:
    """The same trace may be there twice, once gzipped."""
    parts = (table[edge].tobytes() for table in (trace.ops, trace.calls) for edge in ("start_ns", "correlation"))
    return hashlib.sha256(b"".join([*parts, repr((trace.origin_ns, trace.processes)).encode()])).digest()


def _run_name(files: Sequence[File], names: Sequence[str]) -> str:
    first = PurePath(files[0].name if len(files) == 1 else min(names)).name or "traces"
    return first if len(files) == 1 or len(names) == 1 else f"{first} and {len(names) - 1:,} more"


def _as_run(events: Iterable[Event], name: str) -> BundledRun:
    """The id is a hash of the evidence, so a trace that is imported again is the same run."""
    chunks, digest, now = [encode(event) for event in events], hashlib.sha256(), datetime.now(UTC)
    for chunk in chunks:
        digest.update(chunk)
    return BundledRun(Run(digest.hexdigest()[:12], "import", name, "done", now, now), chunks)
