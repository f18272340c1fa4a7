"""The collector's raw records of real programs, kept in tests/recordings/raw, and reduced with no GPU.

usage, on a GPU: python -m tests.raw_records FOLDER [NAME...]    (FOLDER `.` replaces the committed ones)
"""

import lzma
import os
import re
import shlex
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from workbench.analysis.reduce import raw
from workbench.analysis.reduce.run import RunReducer
from workbench.analysis.reduce.stacks import Frame
from workbench.probe.environment import environment
from workbench.probe.sites import Sites
from workbench.probe.tracing.command import watching_environment
from workbench.probe.tracing.files import RawFile
from workbench.probe.tracing.locator import FileLocator
from workbench.records.events import Environment, Intent, Site, Source
from workbench.records.recording import Recording

ROOT = Path(__file__).parents[1]
KEPT = Path("tests/recordings/raw")
SCRIPTS = "tests/gpu/scripts"
TWINS = {  # the finding that each is owed, unless it is given `fixed`
    **dict.fromkeys(["async_allocator", "by_hand", "conditional", "cupy_temporary", "freed_weights"], "dead-pointer"),
    **dict.fromkeys(["pinned_staging", "raw_driver", "sleeping", "unmapped_segment"], "dead-pointer"),
    "collected_graph": "graph-destroyed",
    "on_demand": "repeated-capture",
    "own_profile": "dropped-launch",
    "side_result": "dropped-launch",
    "private_pool": "dead-pointer",
}
VERIFIED = ("decoding", "recurrent", "early_read", "graphed_callable", "lazy_total", "two_outputs")
NAMES = (
    *(f"verified-{name}{form}" for name in VERIFIED for form in ("", "-fixed")),
    *TWINS,
    *(f"{name}-fixed" for name in TWINS),
    "serving_threads",
    "read_backs",
    "shared_pool",
    "new_caches",
)


class Kept(msgspec.Struct):
    environment: Environment
    processes: list[tuple[raw.Header, bytes]]
    native: dict[str, list[Frame]]  # what addr2line answered, by binary and offset
    verify: bool = False


class Locator:
    def __init__(self, emit, native):
        self._emit, self._native, self._ids = emit, native, {}

    def owns(self, file):
        return (ROOT / file).is_file() and not file.startswith("workbench/")

    def site(self, frame):
        if frame[:2] not in self._ids:
            self._ids[frame[:2]] = len(self._ids) + 1
            self._emit(Source(frame.file, (ROOT / frame.file).read_text() if self.owns(frame.file) else ""))
            self._emit(Site(len(self._ids), frame.file, frame.line, frame.function))
        return self._ids[frame[:2]]

    def installed_as(self, file):
        return file.partition("/site-packages/")[2]

    def native(self, binary, offset):
        return self._native.get(f"{binary}+{offset}", [])


def load(name, folder=ROOT / KEPT):
    return msgspec.msgpack.decode(lzma.decompress(Path(folder, f"{name}.xz").read_bytes()), type=Kept)


def reduced(kept, edit=lambda records: records):
    events = [Intent("watch", verify=kept.verify), kept.environment]
    run = RunReducer(events.append, Locator(events.append, kept.native), watched=True)
    for header, data in kept.processes:
        process = run.add_process()
        for record in edit(raw.parse(data)[0]):
            process.take(record)
        process.close(header)
    run.finish()
    return Recording(events)


def packed(record):
    fields, tail = (record[:-1], record[-1]) if "tail" in record._fields else (record, b"")
    body = struct.pack(f"<{len(fields)}Q", *fields) + tail
    number = next(number for number, kind in raw.TYPES.items() if isinstance(record, kind))
    return raw.HEAD.pack(len(body), number) + body + bytes(-len(body) % 8)


def portable(text):
    """With no path of the recording machine."""
    text = text.replace(f"{ROOT}/", "")
    text = re.sub(r"(?<![\w.])/[\w./+-]*/(site-packages|site|torch\d+)/", "env/site-packages/", text)
    return re.sub(r"(?<![\w.:/])/(?:[\w.+-]+/)+", "system/lib/", text)


def _cleaned(record):
    if isinstance(record, raw.Text):
        text = record.tail.decode("utf-8" if record.width == 1 else "utf-32-le", "replace")
        return raw.Text(record.id, 1, portable(text).encode())
    return (
        record._replace(tail=portable(record.tail.decode()).encode())
        if type(record) in (raw.Start, raw.Note)
        else record
    )


class _Asking(FileLocator):
    def __init__(self):
        super().__init__(Sites(lambda _: None))
        self.answers = {}

    def native(self, binary, offset):
        frames = super().native(binary, offset)
        self.answers[f"{portable(binary)}+{offset}"] = [frame._replace(file=portable(frame.file)) for frame in frames]
        return frames


def record(command, path, verify=False):
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            command, env=watching_environment(Path(folder), verify=verify), cwd=ROOT, capture_output=True, text=True
        )
        print(f"{shlex.join(command)}: exit {done.returncode} {done.stdout[-200:]} {done.stderr[-600:]}")
        locator, processes = _Asking(), []
        run = RunReducer(lambda _: None, locator, watched=True)
        for file in map(RawFile, sorted(Path(folder).iterdir())):
            records, process = list(file.read()), run.add_process()
            processes.append((file.header, b"".join(packed(_cleaned(each)) for each in records)))
            list(map(process.take, records))
        locator.close()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(lzma.compress(msgspec.msgpack.encode(Kept(environment(True), processes, locator.answers, verify))))


def command_of(name, scratch):
    """A CUDA program is compiled first."""
    stem, *arguments = name.split("-")
    if stem == "verified":
        return [sys.executable, f"tests/gpu/verified/{arguments[0]}.py", *arguments[1:]]
    if not (source := ROOT / SCRIPTS / f"{stem}.cu").exists():
        return [sys.executable, f"{SCRIPTS}/{stem}.py", *arguments]
    subprocess.run(["nvcc", "-g", "-arch=native", source, "-o", binary := os.path.join(scratch, name)], check=True)
    return [binary, *arguments]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(6) as pool:
        target = Path(sys.argv[1], KEPT)
        list(
            pool.map(
                lambda name: record(command_of(name, scratch), target / f"{name}.xz", "verified" in name),
                sys.argv[2:] or NAMES,
            )
        )
