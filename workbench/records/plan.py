"""Operator traces, and the plans made from them. Plain dataclasses, so that neither side needs the other's packages.

Field names are a stored format: give a new field a default, and rename nothing.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

# input: an argument. state: reachable from the model. hidden: not reachable, but the same in every call.
# carried: left behind by the call before. constant: made from Python data. operator: an operator's result.
# unseen: allocated past the dispatcher, as compiled code does. inside: made within an eager function.
Origin = Literal["input", "state", "hidden", "carried", "constant", "operator", "unseen", "inside"]
# function: one kept eager by the decorator. python: Python looked at a tensor. unseen: launches only a graph shows.
OpKind = Literal["operator", "triton", "function", "python", "unseen"]
InputKind = Literal["static", "copied", "mutated"]
Phase = Literal["warming", "verifying", "racing", "graphed", "eager"]
Way = Literal["straight", "branched", "eager"]


@dataclass(slots=True)
class Buffer:
    """One allocation. `born` and `freed` are positions in the trace's operators."""

    nbytes: int
    origin: Origin
    name: str = ""
    on_device: bool = True
    born: int = 0
    freed: int | None = None  # the first operator that it did not live to see
    moved: bool = False  # its storage was freed or resized under it


@dataclass(frozen=True, slots=True)
class Value:
    """A tensor, as a view of a buffer."""

    buffer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    dtype: str
    nbytes: int


@dataclass(slots=True)
class Op:
    name: str  # such as aten.add.Tensor
    kind: OpKind = "operator"
    arguments: dict[str, Any] = field(default_factory=dict)  # by name; each tensor stands as "tensor"
    inputs: list[Value] = field(default_factory=list)
    writes: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)  # not yet known when the operator is judged
    traits: tuple[str, ...] = ()  # torch's own tags, and what the recorder saw
    module: str = ""
    place: str = ""  # file name and line
    refused: str = ""  # what a capture said when it met this operator

    @property
    def family(self) -> str:
        """The name without its overload: aten.add."""
        return self.name.rpartition(".")[0] if self.kind == "operator" and self.name.count(".") > 1 else self.name

    def __str__(self) -> str:
        return f"{self.family} ({self.place})" if self.place else self.family


@dataclass(slots=True)
class Trace:
    """What one call did."""

    ops: list[Op] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    device: str = "cuda"
    captured: bool = False  # recorded during a capture, in which a model may take another path


@dataclass(frozen=True, slots=True)
class Effects:
    allocated_bytes: int = 0
    written_bytes: int = 0  # into tensors that were there before
    aliased_bytes: int = 0  # results that are views of an input
    live_bytes: int = 0  # of all that the call has allocated; for a step, the peak


@dataclass(slots=True)
class Step:
    """Operators `start` to `stop`: a graphed region, or one operator that runs eagerly."""

    graphed: bool
    start: int
    stop: int
    reason: str
    effects: Effects = Effects()
    template: int | None = None  # the first step with the same operators, if there are several
    shares: int | None = None  # the first step that runs the same graph, if there are several
    sharing: str = ""  # why it does or does not
    nodes: int | None = None  # in its graph, once captured


@dataclass(frozen=True, slots=True)
class Input:
    name: str
    kind: InputKind
    nbytes: int
    reason: str


@dataclass(slots=True)
class Plan:
    trace: Trace
    steps: list[Step]
    reasons: list[str]  # for each operator
    effects: list[Effects]  # for each operator
    inputs: list[Input]
    refusal: str = ""  # why the whole call stays eager; the steps then show what stands in the way

    @property
    def regions(self) -> list[Step]:
        return [step for step in self.steps if step.graphed]

    @property
    def breaks(self) -> list[Step]:
        return [step for step in self.steps if not step.graphed]

    @property
    def peak_bytes(self) -> int:
        return max((effects.live_bytes for effects in self.effects), default=0)


@dataclass(slots=True)
class Entry:
    """One cache key of a transform, and what became of it."""

    key: str
    phase: Phase
    reason: str = ""  # why it is eager
    hits: int = 0
    replays: int = 0
    captures: int = 0
    graphs: int = 0
    pool_bytes: int | None = None
    plan: Plan | None = None
    notes: list[str] = field(default_factory=list)
    branched: bool = False  # whether its graphs hold only the true dependencies
    times_us: dict[Way, float] = field(default_factory=dict)  # of a call, for each way that was timed
    backward: list["Entry"] = field(default_factory=list)  # the graphs behind its results' `grad_fn`


@dataclass(slots=True)
class Report:
    entries: list[Entry] = field(default_factory=list)  # the most recently used last
    hits: int = 0
    misses: int = 0
    evictions: int = 0
