"""Nsight Systems' SQLite exports. Tables and columns come and go between versions, so none is relied on."""

import contextlib
import re
import sqlite3
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from workbench.analysis.steps.arrays import rows
from workbench.formats import limits
from workbench.formats.traces import api
from workbench.formats.traces.trace import OPERATORS, Column, Trace, joined
from workbench.records.errors import BadInput
from workbench.records.events import Environment, Limit, Process
from workbench.records.recording import Names
from workbench.records.tables import CALLS, OPS, PROCESS_SHIFT, RANGES, OpKind, Table

_KIND = "CUPTI_ACTIVITY_KIND_"
_OPS = {
    f"{_KIND}KERNEL": OpKind.KERNEL,
    f"{_KIND}MEMCPY": OpKind.COPY,
    f"{_KIND}MEMSET": OpKind.MEMSET,
    f"{_KIND}GRAPH_TRACE": OpKind.GRAPH,
}
_CALLS = (f"{_KIND}RUNTIME", f"{_KIND}DRIVER")
_SHAPES = [f"{shape}{axis}" for shape in ("grid", "block") for axis in "XYZ"]
_OP_COLUMNS = ["start", "end", "deviceId", "streamId", "correlationId", "globalPid", "graphNodeId", "graphId", "bytes"]
_COPIES = {1: "Memcpy HtoD", 2: "Memcpy DtoH", 8: "Memcpy DtoD", 9: "Memcpy HtoH", 10: "Memcpy PtoP"}
_MEMORIES, _PAGEABLE = ("srcKind", "dstKind"), 0
_NUMBERING = re.compile(", (?:op_id|seq) = ")
_OPERATOR = re.compile(r"(?:aten|autograd|c10d)::|\w+Backward\d*$")
_THREAD_BITS = 24  # a global id is the machine, then 24 bits of process, then 24 of thread
_LATEST_NS = 2**62
_LOST = re.compile(r"(?i)(?=.*(cuda|cupti))(?=.*(dropped|lost|incomplete))")
_UNFLUSHED = "Not all CUDA events might have been collected"
_HOW = (
    "To record a trace that gets a verdict, run `nsys profile --trace=cuda,nvtx --cuda-graph-trace=node "
    "--export=sqlite` from the program's start, with no --delay or capture range that skips the graph's capture."
)


def read_nsight(path: Path) -> Trace:
    _check_whole(path)
    try:
        # Immutable: SQLite then writes no journal beside the file, and needs no lock.
        with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as connection:
            return _Export(connection).read()
    except (sqlite3.Error, UnicodeError) as error:
        raise BadInput(f"its database is damaged ({error})") from None


def _check_whole(path: Path) -> None:
    with path.open("rb") as file:
        header = file.read(100)
    page_bytes, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
    if len(header) < 100 or path.stat().st_size < (65536 if page_bytes == 1 else page_bytes) * pages:
        raise BadInput("it is cut short: the database is smaller than its header says. Copy or export it again")


class _Export:
    def __init__(self, connection: sqlite3.Connection) -> None:
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.execute("PRAGMA trusted_schema = OFF")
        self._connection, self._names = connection, Names()
        # Real tables only: a view or a virtual table could be a query that never ends.
        listed = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")
        self._tables = {name for (name,) in listed}
        self._processes: dict[int, int] = {}
        self._graphs: set[tuple[int, int]] = set()

    def read(self) -> Trace:
        if "StringIds" not in self._tables:
            raise BadInput("it is a SQLite database, but not an export of Nsight Systems")
        wanted = self._tables & {*_OPS, *_CALLS, "NVTX_EVENTS"}
        counts = (self._connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in wanted)
        if sum(counts) > limits.MAX_EVENTS:
            raise BadInput(f"it holds more than the limit of {limits.MAX_EVENTS:,} events")
        self._strings = dict(self._select("StringIds", id="INTEGER", value="TEXT"))
        calls = joined([self._calls(table) for table in _CALLS], CALLS)
        ops = joined([self._ops(table, kind) for table, kind in _OPS.items()], OPS)
        trace = Trace(self._names, ops, calls, self._ranges(), self._environment(), _HOW, list(self._warnings()))
        trace.graphs_replayed, trace.origin_ns = len(self._graphs), min(max(self._began_ns(), 0), 2**61)
        trace.processes = [Process(number, key & 0xFFFFFF) for key, number in self._processes.items()] or [Process(0)]
        # emit_nvtx makes a range of each of torch's operators.
        marked = rows(trace.ranges, trace.by_name(trace.ranges["name"], _OPERATOR.match))
        trace.operators = np.zeros(len(marked), OPERATORS)
        trace.operators[list(RANGES.names or ())], trace.operators["sequence"] = marked, -1
        return trace

    def _columns(self, table: str) -> set[str]:
        return {row[1] for row in self._connection.execute(f"PRAGMA table_info({table})")}

    def _select(self, table: str, **types: str) -> Iterator[Any]:
        """Values of the given types, and 0 for whatever is null or absent."""
        if table not in self._tables:
            return iter(())
        present = self._columns(table)
        empty = {"INTEGER": "0", "TEXT": "''"}
        columns = (
            f'CAST(coalesce("{name}", {empty[kind]}) AS {kind})' if name in present else empty[kind]
            for name, kind in types.items()
        )
        return self._connection.execute(f"SELECT {', '.join(columns)} FROM {table}")

    def _numbers(self, table: str, *columns: str) -> Table:
        cursor = self._select(table, **dict.fromkeys(columns, "INTEGER"))
        return np.fromiter(cursor, np.dtype([(name, np.int64) for name in columns]))

    def _calls(self, table: str) -> Table:
        found = self._numbers(table, "start", "end", "globalTid", "correlationId", "nameId", "returnValue")
        calls = _timed(found, CALLS)
        calls["name"] = _mapped(found["nameId"], lambda key: self._names.index(api.unversioned(self._text(key))))
        calls["thread"], calls["result"] = found["globalTid"], found["returnValue"]
        calls["correlation"] = self._correlations(found["correlationId"], found["globalTid"])
        calls["process"] = self._numbered(found["globalTid"])
        return calls

    def _ops(self, table: str, kind: OpKind) -> Table:
        found = self._numbers(table, *_OP_COLUMNS, *_SHAPES, "demangledName", "shortName", "copyKind", *_MEMORIES)
        ops = _timed(found, OPS)
        ops["kind"], ops["name"], ops["bytes"] = kind, self._op_names(found, kind), found["bytes"]
        ops["device"], ops["stream"] = self._devices(found), found["streamId"]
        ops["correlation"] = self._correlations(found["correlationId"], found["globalPid"])
        ops["process"] = self._numbered(found["globalPid"])
        ops["in_graph"] = (found["graphNodeId"] != 0) | (found["graphId"] != 0)
        ops["grid"], ops["block"] = (np.stack([found[c] for c in part], 1) for part in (_SHAPES[:3], _SHAPES[3:]))
        self._graphs.update(found[["globalPid", "graphId"]][found["graphId"] != 0].tolist())
        return ops

    def _op_names(self, found: Table, kind: OpKind) -> Column | int:
        if kind == OpKind.KERNEL:
            keys = np.where(found["demangledName"] != 0, found["demangledName"], found["shortName"])
            return _mapped(keys, lambda key: self._names.index(self._text(key)))
        if kind == OpKind.COPY:
            known = set(_MEMORIES) <= self._columns(f"{_KIND}MEMCPY")
            pageable = known & ((found["srcKind"] == _PAGEABLE) | (found["dstKind"] == _PAGEABLE))
            return _mapped(
                found["copyKind"] % 256 * 2 + pageable,
                lambda key: self._names.index(_COPIES.get(key // 2, "Memcpy") + " (Pageable)" * (key % 2)),
            )
        return self._names.index("Memset" if kind == OpKind.MEMSET else "Whole graph")

    def _devices(self, found: Table) -> Column:
        """Under CUDA_VISIBLE_DEVICES every rank calls its own GPU 0."""
        known = self._numbers("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId").tolist()
        gpus = {pid << 16 | device: gpu for pid, device, gpu in known}
        keys = (found["globalPid"] >> _THREAD_BITS & 0xFFFFFF) << 16 | found["deviceId"] & 0x7FFF
        return _mapped(keys, lambda key: gpus.get(key, key) & 0x7FFF)

    def _correlations(self, ids: Column, owners: Column) -> Column:
        """Each process counts from 1."""
        return np.where(ids != 0, self._numbered(owners) << PROCESS_SHIFT | ids & (1 << PROCESS_SHIFT) - 1, 0)

    def _numbered(self, owners: Column) -> Column:
        """The process of each. A GPU record that names none is the first one's."""
        numbers = self._processes
        found = _mapped(owners >> _THREAD_BITS, lambda key: key and numbers.setdefault(key, len(numbers)))
        if len(numbers) > limits.MAX_PROCESSES:
            raise BadInput(f"it holds more than the limit of {limits.MAX_PROCESSES:,} processes")
        return found

    def _began_ns(self) -> int:
        return int(self._numbers("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")["utcEpochNs"].max(initial=0))

    def _ranges(self) -> Table:
        columns = dict.fromkeys(("start", "end", "globalTid", "textId"), "INTEGER") | {"text": "TEXT"}
        found = (
            # emit_nvtx numbers every operator, which would make each name distinct.
            (start, end, thread, self._names.index(_NUMBERING.split(text or self._text(key))[0]))
            for start, end, thread, key, text in self._select("NVTX_EVENTS", **columns)
            if end > start and end  # marks and names have no end
        )
        table = np.fromiter(found, np.dtype([(name, np.int64) for name in ("start", "end", "thread", "name")]))
        ranges = _timed(table, RANGES)
        ranges["thread"], ranges["name"] = table["thread"], table["name"]
        ranges["process"] = _mapped(table["thread"] >> _THREAD_BITS, lambda key: self._processes.get(key, -1))
        # A process that never used a GPU has no lanes.
        return rows(ranges, ranges["process"] >= 0) if self._processes else ranges[:0]

    def _text(self, key: int) -> str:
        return str(self._strings.get(key, ""))

    def _environment(self) -> Environment:
        tables = ("META_DATA_EXPORT", "EXPORT_META_DATA", "TARGET_INFO_SYSTEM_ENV")
        known = {name: value for table in tables for name, value in self._select(table, name="TEXT", value="TEXT")}
        gpus = [
            name
            for table in ("TARGET_INFO_GPU", "TARGET_INFO_CUDA_GPU")
            for (name,) in self._select(table, name="TEXT")
        ]
        versions = {
            "nsight systems": known.get("EXPORT_PRODUCT_VERSION", ""),
            "cuda driver": api.cuda_version(known.get("CudaDriverVersion", "")),
        }
        began_ns = self._began_ns()
        return Environment(
            ", ".join(dict.fromkeys(filter(None, gpus))) or None,
            known.get("NvDriverVersion"),
            datetime.fromtimestamp(began_ns // 10**9, UTC).isoformat() if began_ns else None,
            {name: version for name, version in versions.items() if version},
        )

    def _warnings(self) -> Iterator[Limit]:
        for (text,) in self._select("DIAGNOSTIC_EVENT", text="TEXT"):
            if (lost := bool(_LOST.match(text[:300]))) or _UNFLUSHED in text:
                yield Limit(f"Nsight Systems reported: {text[:300]}", blocking=lost)


def _timed(found: Table, dtype: np.dtype[Any]) -> Table:
    if not all(((found[edge] > -_LATEST_NS) & (found[edge] < _LATEST_NS)).all() for edge in ("start", "end")):
        raise BadInput("a time in it is out of range")
    table = np.zeros(len(found), dtype)
    table["start_ns"], table["end_ns"] = found["start"], np.maximum(found["start"], found["end"])
    return table


def _mapped(keys: Column, value_of: Callable[[int], int]) -> Column:
    distinct, places = np.unique(keys, return_inverse=True)
    return np.array([value_of(key) for key in distinct.tolist()], np.int64)[places]
