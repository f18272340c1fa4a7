"""Chrome traces: torch.profiler's, from torch 1.8 on, and our own exports."""

import contextlib
import functools
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import replace

from workbench.analysis.steps.arrays import rows
from workbench.formats import limits
from workbench.formats.json_array import ArrayReader, NoArray, unplaced
from workbench.formats.traces import api, stacks
from workbench.formats.traces.own import CALL_KINDS, RANGE_KINDS, Extras
from workbench.formats.traces.trace import OPERATORS, Column, Trace, joined
from workbench.records.errors import BadInput
from workbench.records.events import Environment, Limit, Process, Site, Stray
from workbench.records.recording import Names
from workbench.records.tables import CALLS, OPS, PROCESS_SHIFT, RANGES, OpKind, Table

_T = TypeVar("_T")
_LATEST_US = 2**62 // 1000
_OPS = {"kernel": OpKind.KERNEL, "gpu_graph": OpKind.GRAPH}
_OPS |= {"gpu_memcpy": OpKind.COPY, "memcpy": OpKind.COPY, "gpu_memset": OpKind.MEMSET, "memset": OpKind.MEMSET}
_GROUPS = {
    **dict.fromkeys(_OPS, "ops"),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "runtime"), "calls"),
    **dict.fromkeys(RANGE_KINDS, "ranges"),
    **dict.fromkeys(("cpu_op", "operator"), "operators"),
    "python_function": "frames",
}
_HOW = (
    "To record a trace that gets a verdict, put both the capture and some replays inside "
    "torch.profiler.profile(activities=[CPU, CUDA], with_stack=True), with no schedule that skips the capture."
)


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: float | None = None
    dur: float | None = None
    args: msgspec.Raw = msgspec.Raw(b"{}")  # most events are of no use to us, so theirs are never decoded


class _OpArgs(msgspec.Struct, gc=False, rename={"graph": "graph id"}):
    correlation: int = 0
    device: int | str | None = None
    stream: int | str | None = None
    grid: tuple[int, int, int] = (0, 0, 0)
    block: tuple[int, int, int] = (0, 0, 0)
    bytes: int | None = None
    graph: int = 0
    in_graph: bool = False  # this and the rest are in our own exports only
    source: str = ""
    operator: str = ""
    module: str = ""


class _OperatorArgs(
    msgspec.Struct, gc=False, rename={"sequence": "Sequence number", "forward": "Fwd thread id", "shapes": "Input Dims"}
):
    sequence: int = -1
    forward: int = 0  # the thread of the forward operator, if this is a backward node
    shapes: msgspec.Raw = msgspec.Raw(b"")


class _RangeArgs(msgspec.Struct, gc=False):
    process: int = 0  # in our own exports only


class _CallArgs(msgspec.Struct, gc=False):
    correlation: int = 0
    cbid: int = 0
    kernel: str = ""  # ROCm's profiler names it
    kind: str = ""  # this and the rest are in our own exports only
    graph: int = 0
    prologue: bool = False
    error: int = 0
    launches: str = ""
    source: str = ""
    operator: str = ""
    module: str = ""


def read_chrome(blocks: Iterator[bytes]) -> Trace:
    reader, tables = ArrayReader(blocks, "traceEvents", _Event), _Tables()
    try:
        for batch in reader.batches():
            tables.add(batch)
        if not tables.events:
            raise BadInput("it holds no events")
        return tables.finish(reader.rest)
    except msgspec.ValidationError as error:
        raise BadInput(f"it is not a trace that we know: {unplaced(error)}") from None
    except (OverflowError, UnicodeError):
        raise BadInput("a number or a name in it is out of range") from None


class _Tables:
    def __init__(self) -> None:
        self.events = 0
        self._names, self._sources = Names(), Names()
        self._parts: dict[str, list[Table]] = defaultdict(list)
        self._graphs: set[int] = set()
        self._processes: set[object] = set()

    def add(self, batch: list[_Event]) -> None:
        self.events += len(batch)
        if self.events > limits.MAX_EVENTS:
            raise BadInput(f"it holds more than the limit of {limits.MAX_EVENTS:,} events")
        if batch and self.events == len(batch) and not any(event.ph for event in batch):
            raise NoArray("its items have no `ph`, so it is not a Chrome trace")
        groups: dict[str | None, list[_Event]] = defaultdict(list)
        for event in batch:
            if event.ph == "X" or event.ph == "x":
                groups[_group(event.cat)].append(event)
        # Old versions file record_function's ranges among the operators, where only the steps can be told apart.
        steps = [event for event in groups["operators"] if (event.name or "").startswith("ProfilerStep")]
        frames = [event for event in groups["frames"] if _is_telling(event.name or "")]
        self._parts["ops"].append(self._ops(groups["ops"]))
        self._parts["calls"].append(self._calls(groups["calls"]))
        self._parts["ranges"].append(ranges := self._ranges(groups["ranges"] + steps))
        if any(b'"process"' in bytes(event.args) for event in groups["ranges"]):
            ranges["process"] = [each.process for each in _arguments(groups["ranges"] + steps, _RangeArgs)]
        self._parts["frames"].append(self._ranges(frames))
        self._parts["operators"].append(self._operators(groups["operators"]))

    def finish(self, rest: dict[str, Any]) -> Trace:
        dtypes = {"ops": OPS, "calls": CALLS, "ranges": RANGES, "frames": RANGES}
        ops, calls, ranges, frames = (joined(self._parts.pop(key, []), dtype) for key, dtype in dtypes.items())
        trace = Trace(self._names, ops, calls, ranges, _environment(rest, ops, calls), _HOW, frames=frames)
        trace.graphs_replayed, trace.has_stacks = len(self._graphs - {0}), bool(len(frames))
        operators = joined(self._parts.pop("operators", []), OPERATORS)
        trace.operators = rows(operators, ~trace.by_name(operators["name"], _is_annotation))
        if "workbench" in rest:
            extras = msgspec.convert(rest["workbench"], Extras, strict=False)
            sites = {site: self._sources.index(source) for site, source in extras.sources.items()}
            facts = [replace(f, site=sites.get(f.site, 0)) if isinstance(f, Stray) else f for f in extras.facts]
            trace.environment, trace.facts, trace.ours = extras.environment, [*self._sites(), *facts], True
            trace.processes = [replace(each, number=at) for at, each in enumerate(extras.processes)] or [Process(0)]
            for table in (ops, calls):
                table["process"] = (table["correlation"] >> PROCESS_SHIFT).clip(0, len(trace.processes) - 1)
            ranges["process"] = ranges["process"].clip(0, len(trace.processes) - 1)
            return trace
        ops["site"] = calls["graph"] = calls["prologue"] = ranges["process"] = 0
        trace.origin_ns, trace.processes = _origin_ns(rest), [_process(rest, self._processes)]
        if len(self._processes) > 1:
            message = "The trace merges several processes, whose launches cannot be told apart. Import their own files."
            trace.facts.append(Limit(message, blocking=True))
        return trace

    def _ops(self, events: list[_Event]) -> Table:
        table, args = self._timed(events, OPS), _arguments(events, _OpArgs)
        if not events:
            return table
        pairs = list(zip(events, args, strict=True))
        table["kind"] = [_OPS[(event.cat or "").lower()] for event in events]
        table["device"] = np.array([_number(e.pid if a.device is None else a.device) for e, a in pairs]) & 0x7FFF
        table["stream"] = [_number(e.tid if a.stream is None else a.stream) for e, a in pairs]
        table["correlation"] = [each.correlation for each in args]
        table["grid"], table["block"] = [each.grid for each in args], [each.block for each in args]
        table["bytes"] = [each.bytes or 0 for each in args]
        table["in_graph"] = [each.in_graph or each.graph != 0 for each in args]
        table["site"] = _indices(self._sources, [each.source for each in args])
        self._name_origins(table, args)
        self._graphs.update(each.graph for each in args)
        return table

    def _calls(self, events: list[_Event]) -> Table:
        args = _arguments(events, _CallArgs)
        for event, each in zip(events, args, strict=True):
            if event.name == "INVALID" and event.cat != "cuda_driver":
                event.name = api.RUNTIME_NAMES.get(each.cbid, event.name)
        table = self._timed(events, CALLS)
        table["thread"] = _threads(events)
        table["correlation"] = [each.correlation for each in args]
        self._processes.update({event.pid for event in events})
        table["kernel"] = _indices(self._names, [each.launches or each.kernel for each in args])
        if any(each.kind for each in args):
            table["kind"] = [CALL_KINDS.get(each.kind.lower(), CALL_KINDS["other"]) for each in args]
            table["graph"], table["result"] = [each.graph for each in args], [each.error for each in args]
            table["prologue"] = [each.prologue for each in args]
            self._name_origins(table, args)
            table["site"] = _indices(self._sources, [each.source for each in args])
        return table

    def _name_origins(self, table: Table, args: Sequence[_OpArgs | _CallArgs]) -> None:
        if any(each.operator or each.module for each in args):
            table["operator"] = _indices(self._names, [each.operator for each in args])
            table["module"] = _indices(self._names, [each.module for each in args])

    def _operators(self, events: list[_Event]) -> Table:
        table, args = self._timed(events, OPERATORS), _arguments(events, _OperatorArgs)
        table["thread"], table["sequence"] = _threads(events), [each.sequence for each in args]
        table["backward"] = [each.forward > 0 for each in args]
        table["shapes"] = _indices(self._names, [_shapes(bytes(each.shapes)) for each in args])
        return table

    def _ranges(self, events: list[_Event]) -> Table:
        table = self._timed(events, RANGES)
        table["kind"], table["thread"] = [RANGE_KINDS.get(event.cat or "", 0) for event in events], _threads(events)
        return table

    def _timed(self, events: list[_Event], dtype: np.dtype[Any]) -> Table:
        table = np.zeros(len(events), dtype)
        table["name"] = _indices(self._names, [event.name or "" for event in events])
        table["start_ns"] = _nanoseconds([event.ts for event in events])
        table["end_ns"] = table["start_ns"] + _nanoseconds([event.dur or 0.0 for event in events]).clip(min=0)
        return table

    def _sites(self) -> Iterator[Site]:
        for site, source in enumerate(self._sources.texts):
            file, _, line = source.rpartition(":")
            if file and line.isdecimal() and len(line) < 10:
                yield Site(site, file, int(line))


@functools.lru_cache(maxsize=256)
def _group(category: str | None) -> str | None:
    return _GROUPS.get((category or "").lower())


@functools.lru_cache(maxsize=65536)
def _is_telling(frame: str) -> bool:
    return stacks.is_users(frame) or stacks.is_replay(frame) or stacks.is_module(frame)


def _is_annotation(operator: str) -> bool:
    """torch files these among its operators, and they would hide the real one."""
    return operator.startswith(
        ("ProfilerStep", "Optimizer.", "Torch-Compiled Region", "TorchDynamo", "record_param_comms", "CompiledFunction")
    ) and not operator.endswith("Backward")


@functools.lru_cache(maxsize=65536)
def _shapes(dims: bytes) -> str:
    """Of the inputs that are tensors."""
    text = re.sub(r"\s", "", dims[:2000].decode(errors="replace"))
    return ", ".join(shape.replace(",", "×") for shape in re.findall(r"\[([\d,]+)\]", text))[:200]


def _process(rest: dict[str, Any], pids: set[object]) -> Process:
    job, pid = rest.get("distributedInfo"), next(iter(pids)) if len(pids) == 1 else None
    rank = job.get("rank") if isinstance(job, dict) else None
    pid, rank = (int(text) if re.fullmatch("[0-9]{1,9}", text) else None for text in map(str, (pid, rank)))
    return Process(0, pid, rank)


def _origin_ns(rest: dict[str, Any]) -> int:
    """Times are from 1970 in old files, and from `baseTimeNanoseconds` in new ones."""
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        return min(max(int(rest.get("baseTimeNanoseconds", 0)), 0), 2**61)
    return 0


def _arguments(events: list[_Event], kind: type[_T]) -> list[_T]:
    text = b"[%b]" % b",".join([event.args for event in events])
    try:
        return msgspec.json.decode(text, type=list[kind], strict=False)  # type: ignore[valid-type]
    except msgspec.ValidationError as error:
        raise BadInput(f"the `args` of a CUDA event are not as torch.profiler writes them: {unplaced(error)}") from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"it is not valid JSON: {error}") from None


def _indices(names: Names, texts: list[str]) -> list[int]:
    known = {text: names.index(text) for text in dict.fromkeys(texts)}
    return list(map(known.__getitem__, texts))


def _threads(events: list[_Event]) -> list[int]:
    return [_number(event.tid) for event in events]


@functools.lru_cache(maxsize=4096)
def _number(label: int | str | None) -> int:
    """Old versions write a thread as "1234" and a stream as "stream 7"."""
    if isinstance(label, str):
        digits = label.rpartition(" ")[2]
        label = int(digits) if digits.isdecimal() and len(digits) < 21 else zlib.crc32(label.encode())
    return (label or 0) & (2**63 - 1)


def _nanoseconds(times_us: Sequence[float | None]) -> Column:
    """The whole and the fraction apart: microseconds since 1970, times a thousand, do not fit a float."""
    fraction, whole = np.modf(np.array(times_us, np.float64))
    if not (np.abs(whole) < _LATEST_US).all():
        raise BadInput("an event has no time, or one that is out of range")
    return np.asarray(whole.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64))


def _environment(rest: dict[str, Any], ops: Table, calls: Table) -> Environment:
    listed = rest.get("deviceProperties")
    devices = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    used = {str(device) for device in np.unique(ops["device"])}
    models = [str(each["name"]) for each in devices if each.get("name") and str(each.get("id")) in used]
    known = {"cuda": "cuda_runtime_version", "cuda driver": "cuda_driver_version"}
    versions = {name: api.cuda_version(str(rest[key])) for name, key in known.items() if key in rest}
    return Environment(", ".join(dict.fromkeys(models)) or None, None, _recorded_at(rest, calls), versions)


def _recorded_at(rest: dict[str, Any], calls: Table) -> str | None:
    with contextlib.suppress(ValueError, OverflowError, OSError):
        epoch_ns = _origin_ns(rest) + int(calls["start_ns"].min())
        moment = datetime.fromtimestamp(epoch_ns // 10**9, UTC)
        return moment.isoformat() if 2015 < moment.year < 2200 else None
    return None
