"""Evidence, as the events that a probe or an importer emits. A recording is a sequence of these.

Class and field names are the stored format: give a new field a default, and rename nothing.
"""

from collections.abc import Callable
from typing import Any, Literal

import msgspec

from workbench.records.plan import Report

RunKind = Literal["experiment", "watch", "import", "calibration"]


class Event(msgspec.Struct, tag=True, frozen=True, omit_defaults=True):
    pass


Emit = Callable[[Event], None]

# The run


class Intent(Event, frozen=True):
    """What the run set out to do, which tells the analysis what evidence is owed."""

    kind: RunKind
    graph: str = "capture"
    verify: bool = False  # a watched program's replays are compared with eager


class Stage(Event, frozen=True):
    """The probe has begun a step of its work. `name` is shown as progress."""

    name: str


class Environment(Event, frozen=True):
    gpu: str | None = None
    driver: str | None = None
    recorded_at: str | None = None  # ISO 8601
    versions: dict[str, str] = {}


class Process(Event, frozen=True):
    """A process that used a GPU. Numbers count from 0, and a later event of the same number replaces this one."""

    number: int
    pid: int | None = None
    rank: int | None = None
    command: list[str] | None = None


class Source(Event, frozen=True):
    """One of the user's files as it was at the time. It is for reading, and is never executed."""

    path: str
    text: str


class Site(Event, frozen=True):
    """The innermost line of the user's own code on some stack. Ids count from 1."""

    id: int
    file: str
    line: int
    function: str = ""


class InstalledLines(Event, frozen=True):
    """For calls with no site: by a line of installed code, their correlation ids. No finding rests on these."""

    calls: dict[str, list[int]]


class Failure(Event, frozen=True):
    """The run cannot go on."""

    message: str
    bad_input: bool = False


class Exit(Event, frozen=True):
    """A watched command has ended. A negative status is the signal that killed it."""

    status: int


class Limit(Event, frozen=True):
    """Something that this recording cannot show, and how to get it. `blocking` withholds a pass."""

    message: str
    blocking: bool = False


# The trace


class Rows(Event, frozen=True):
    """More rows for the tables of `records.tables`. Their name columns index this event's own `names`."""

    names: list[str]
    ops: dict[str, bytes] = {}
    calls: dict[str, bytes] = {}
    ranges: dict[str, bytes] = {}


class Window(Event, frozen=True):
    """A stretch in which every launch of a process was recorded. A recording with none is one such stretch."""

    start_ns: int
    end_ns: int
    process: int = 0
    is_cut: bool = False  # the process went on after it


class StepRange(Event, frozen=True):
    """The user has named the NVTX or record_function range that is one step."""

    name: str


class GraphsSkipped(Event, frozen=True):
    """torch.compile was asked for CUDA graphs, and Inductor compiled a part without them."""

    reason: str
    site: int = 0  # the line that Inductor traced the cause to, or else the call
    partly: bool = False  # it graphed the rest of that function
    process: int = 0


class TraceEnd(Event, frozen=True):
    """The trace is whole, but for records that CUPTI lost and rows left out on purpose to bound its size."""

    lost: int = 0
    omitted_ops: int = 0
    omitted_calls: int = 0
    omitted_replays: int = 0
    checked_on_host: bool = False  # captures were followed call by call, so no finding waits on a GPU record


class Node(msgspec.Struct, frozen=True, array_like=True):
    kind: str
    name: str = ""
    site: int = 0


class Graph(Event, frozen=True):
    """A graph as the driver held it. Edges are positions in `nodes`, from 0."""

    number: int
    site: int = 0
    nodes: list[Node] = []
    edges: list[tuple[int, int]] = []
    process: int = 0


class GraphUse(Event, frozen=True):
    """How often a graph was replayed in all, and how much memory of graph pools it points into."""

    graph: int
    replays: int = 0
    pool_bytes: int = 0


class Recaptures(Event, frozen=True):
    """Graphs that one line captured on demand: each was replayed at once, by the line that does the program's work."""

    site: int
    first_graph: int
    graphs: int
    shapes: int  # how many differ in more than their addresses
    reused: int  # how many were replayed again
    pool_bytes: int
    process: int = 0


class Stray(Event, frozen=True):
    """More about a launch during capture that added no node to the graph. A later event replaces an earlier."""

    correlation: int
    library: str = ""  # cute, triton, cupy, torch, driver, extension, or native in a program with no Python
    default_stream: bool = False
    other_thread: bool = False
    shares_memory: bool | None = None  # with the graph or the step; None if that could not be told
    site: int = 0  # in native code under the call's own line, or in a package if it has none
    library_line: str = ""  # where installed code made the launch
    is_doubtful: bool = False  # the capturing thread's: it changes a lasting tensor, or reads one that the graph does
    by_torch: bool = True  # whether torch began the capture


class CaptureError(Event, frozen=True):
    message: str
    site: int = 0
    graph: int = 0
    handled: bool = False  # a watched program went on
    destroyed: int | None = None  # it failed as an old graph was destroyed: the site that had captured that one
    process: int = 0


class Readback(Event, frozen=True):
    """A line that makes the host wait for the GPU in an eager call."""

    site: int
    call: str
    graph: int = 0  # whose capture failed; 0 for any


class DeadPointer(Event, frozen=True):
    """A graph was replayed after memory that it points into had been freed. Places are site ids."""

    graph: int
    bytes: int
    kernel: str = ""
    used: int = 0
    allocated: int = 0
    freed: int = 0
    reused: int | None = None  # None: not handed out again before the last replay
    allocator: str = "torch"  # or cupy, pinned, or the driver's: device, async, mapped, host
    temporary: bool = False  # allocated in its own capture, and still in its allocator's hands
    process: int = 0


MisuseKind = Literal[
    "unordered-write",
    "unordered-read",
    "overwritten-output",
    "lost-output",
    "lost-gradient",
    "kept-output",
    "stale-input",
    "stale-padding",
    "stale-strides",
]


class Misuse(Event, frozen=True):
    """Something that a program does round a graph. `name`, `other` and the further sites are as each kind needs."""

    kind: MisuseKind
    graph: int
    site: int = 0
    name: str = ""
    other: str = ""
    other_site: int = 0
    allocated: int = 0
    process: int = 0


# Replay against eager, in a watched program

Cause = Literal["", "value", "state", "input", "scratch", "autocast"]


class Compared(Event, frozen=True):
    """How many of a graph's replays were compared. `reason` is why the last try was not. A later event replaces it."""

    graph: int
    replays: int = 0
    last: int = 0
    reason: str = ""


class Mismatch(Event, frozen=True):
    """A replay differed from eager on the same state. `error` is as in `Difference`, and 1e30 stands for infinity."""

    graph: int
    replay: int
    tensor: str
    error: float
    allowed: float = 0.0  # 0 where a cause was proved, so that any difference beyond eager's own noise counts
    cause: Cause = ""
    site: int = 0
    variable: str = ""
    before: str = ""
    after: str = ""
    operation: str = ""
    process: int = 0


# The replay check


class Difference(msgspec.Struct, frozen=True, omit_defaults=True):
    """How far one tensor was from its twin at each step. Step 0 used the example inputs; later ones, fresh inputs.

    For floats an error is the largest `|a - b| / (|a| + rms(a))`; for other types, the share of entries that differ.
    With the workload's own tolerances it is the largest `|a - b| / (atol + rtol * |a|)`, and `scaled` is set.
    Infinity stands for another shape, or non-finite entries in other places.
    """

    name: str
    dtype: str
    errors: list[float]
    scaled: bool = False
    state: bool = False  # kept by the step, not returned or passed in
    rebound: bool = False  # state whose name came to stand for other memory, in either twin
    moved: tuple[bool, bool] = (False, False)  # whether it changed from step to step, on each side


class Agreement(Event, frozen=True):
    """Eager against the graph, against a second eager twin, or against the reference. A longer one replaces it."""

    against: Literal["replay", "eager", "reference"]
    steps: int
    differences: list[Difference] = []
    narrowest: str = ""  # the least precise float type seen in the step


class Unwritten(Event, frozen=True):
    """Entries of an output that kept their poison through a replay, though eager overwrites them."""

    name: str
    count: int
    total: int


class HostChange(Event, frozen=True):
    """A launch that is not the same in every eager step."""

    site: int
    kind: Literal["scalar", "cpu-tensor", "grid", "shape", "address", "branch"]
    operation: str
    step: int  # the first at which it differs from step 0
    before: str = ""
    after: str = ""
    variable: str = ""


class Rebinding(Event, frozen=True):
    """State that the step reads, and then replaces with another tensor."""

    name: str
    site: int = 0


class Gate(Event, frozen=True):
    """The outcome of one of the simpler defences. It is shown, and never decides the verdict."""

    name: Literal["zero-output", "fills-output", "poisoned-cell", "new-inputs", "torch-warning"]
    passed: bool


# Timing

Part = Literal["call", "with-copies", "bare", "floor", "sum", "busy", "body", "prologue"]


class Samples(Event, frozen=True):
    """Raw times of one mode (`eager`, or the graph mode) by one method, in the order taken.

    call: one call of the step, or one `replay()`. with-copies: that, after copying the inputs in.
    bare: the graph launch alone. floor: a kernel that does nothing.
    From CUPTI's records of the same calls: sum of durations, busy (their union), body (the graph's own span),
    prologue (the sum of its kernels).
    """

    mode: str
    method: str
    values_us: list[float]
    part: Part = "call"
    spin_us: float | None = None  # in a calibration, the known length of the kernel
    pace_us: float | None = None  # the host's time to launch an empty kernel, between these samples


class Untimed(Event, frozen=True):
    """A method could not run on a mode."""

    mode: str
    method: str
    reason: str


class KernelTime(msgspec.Struct, frozen=True, array_like=True):
    name: str
    per_call: float
    median_us: float
    total_us: float  # in one call


class KernelTimes(Event, frozen=True):
    mode: str
    kernels: list[KernelTime]


class Costs(Event, frozen=True):
    """What the graph cost to make, and what the workload says that one call does."""

    capture_us: float | None = None
    pool_bytes: int | None = None
    flops: float | None = None
    bytes: float | None = None


class Conditions(Event, frozen=True):
    """The GPU's state while it was timed, from NVML."""

    sm_mhz: list[int] = []
    throttled: list[str] = []
    other_processes: int = 0


class Unjoined(Event, frozen=True):
    """An eager call returned with work on a stream that the caller's stream does not wait for."""

    site: int
    kernel: str = ""


class Recheck(Event, frozen=True):
    """Outputs for the example inputs after timing, against those before it. Only for steps that repeat themselves."""

    mode: str
    differences: list[Difference] = []


class Problem(Event, frozen=True):
    """The flashinfer-bench definition, solution and workload that were run, the last in that project's schema."""

    definition: str
    solution: str
    workload: dict[str, Any]


class Regions(Event, frozen=True):
    """The transform's cache entries and their plans. `approximate`: planned on a CPU, with no capture to confirm it."""

    report: Report
    approximate: bool = False
