"""What the analysis makes of a recording. Field names are those of the JSON output."""

from typing import Literal

import msgspec

Verdict = Literal["sound", "no-fault-seen", "unsound", "uncapturable", "inconclusive"]
Severity = Literal["error", "warning", "note"]


class Finding(msgspec.Struct, frozen=True):
    code: str
    severity: Severity
    message: str
    fix: str
    file: str | None = None
    line: int | None = None
    excerpt: list[tuple[int, str]] = []  # numbered source lines round `line`
    evidence: list[str] = []
    graph: int | None = None
    at_ns: int | None = None  # where the timeline shows it
    process: int | None = None  # a position in the run's `processes`: the first of those that have this finding
    processes: list[int] = []  # all of them


class ProcessInfo(msgspec.Struct, frozen=True):
    pid: int | None = None
    rank: int | None = None
    command: list[str] | None = None


class Launches(msgspec.Struct, frozen=True):
    """Totals over the recorded timeline. None where the evidence cannot give the count."""

    replays: int | None = None
    in_graph: int | None = None
    prologue: int | None = None
    dropped: int | None = None


class Steps(msgspec.Struct, frozen=True):
    """Medians over the steps of the main kind. With several processes, those of the slowest."""

    count: int
    median_us: float  # from one start to the next
    busy_us: float  # the union of the GPU work that a step launched
    outside_graphs_us: float  # the part of that which was launched outside graphs
    graphed_us: float  # an estimate of the step as one graph
    idle_us: float = 0.0
    found_by: str = ""  # a range's name, or nothing for the repeating sequence of launches


class Timing(msgspec.Struct, frozen=True):
    mode: str
    method: str
    median_us: float
    trusted: bool
    low_us: float  # the 95% interval of the median, within this run
    high_us: float
    p25_us: float
    p75_us: float
    count: int
    spread_us: float = 0.0  # the standard deviation to allow for between one process and the next
    device_us: float = 0.0  # the GPU's share of the median, where CUPTI gave it
    pace_us: float | None = None  # the host's time to launch an empty kernel, between the samples


class Check(msgspec.Struct, frozen=True):
    """One named test of the graph. Only those that are `ours` bear on the verdict."""

    name: str
    passed: bool | None  # None: it could not run
    ours: bool
    description: str


class Summary(msgspec.Struct, frozen=True):
    verdict: Verdict | None = None
    headline: str = ""  # the verdict in one sentence
    findings: list[Finding] = []
    launches: Launches = Launches()
    timings: list[Timing] = []
    checks: list[Check] = []
    limits: list[str] = []  # what the evidence cannot show, and methods that could not run
    processes: list[ProcessInfo] = []
    exit_status: int | None = None  # of a watched command; negative for a signal
    steps: Steps | None = None
