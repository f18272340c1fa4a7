"""Spreads a plan's operators over streams, so that its graphs hold only the true dependencies. Pure.

Two operators conflict if one writes a buffer that the other uses. Memory adds a hidden conflict: the allocator gives a
freed block to the next operator on the stream that allocated it. So a buffer that another stream uses is held until
its own stream has waited for that use. A library's workspace belongs to one stream, and so needs no more.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field

from workbench.records.plan import Op, Plan, Step, Trace

MOST_STREAMS = 4  # eight were no faster, on seven models
MOST_GROWTH = 2  # of the memory that is live at once
_LEAST_GAIN = 1.03
_LAUNCH_US, _BYTES_PER_US = 2.0, 2e6  # only to rank the operators: what is kept has been measured
# These keep plans, handles or dropout state that no argument shows.
_KEEPS_STATE = re.compile(r"fft|linalg|rnn|lstm|gru|cholesky|triangular_solve|\.lu_|ormqr|geqrf|sparse|cslt|ctc")
_EVERYTHING, _HIDDEN_STATE = "everything", "hidden state"


@dataclass
class Schedule:
    """All is by an operator's position. One that only makes a view has no stream. A region ends with a join."""

    streams: dict[int, int] = field(default_factory=dict)
    waits: dict[int, list[int]] = field(default_factory=dict)  # for operators on other streams
    holds: dict[int, list[int]] = field(default_factory=dict)  # buffers that are kept from being freed, from here on
    releases: dict[int, list[int]] = field(default_factory=dict)  # and let go, between the waits and the operator
    spans_us: dict[int, tuple[float, float]] = field(default_factory=dict)  # estimated
    critical: list[int] = field(default_factory=list)  # the chain that takes longest
    peak_bytes: int = 0  # each stream's own peak, summed, since they share no block

    @property
    def width(self) -> int:
        return max(self.streams.values(), default=0) + 1

    @property
    def estimated_gain(self) -> float:
        spans = self.spans_us.values()
        length_us = max((end for _, end in spans), default=0)
        return sum(end - start for start, end in spans) / length_us if length_us else 1.0


def obstacle(plan: Plan) -> str:
    """Why its operators have to keep their order, or nothing."""
    trace = plan.trace
    if any(op.kind == "unseen" for op in trace.ops) or any(each.origin == "unseen" for each in trace.buffers):
        return "it launches kernels past the dispatcher"
    if any(step.shares is not None for step in plan.steps):
        return "its regions share a graph"
    return ""


def schedule(plan: Plan) -> Schedule | None:
    """The widest that fits in memory. None where nothing is to be gained."""
    for width in range(MOST_STREAMS, 1, -1) if not (plan.refusal or obstacle(plan)) else ():
        made = spread(plan, width)
        if made.estimated_gain < _LEAST_GAIN:
            break
        if made.peak_bytes <= MOST_GROWTH * plan.peak_bytes:
            return made
    return None


def spread(plan: Plan, width: int) -> Schedule:
    made, memory = Schedule(), _Memory(plan.trace, plan.peak_bytes // width)
    for step in plan.regions:
        _Region(plan.trace, made, memory, width).spread(step)
    peaks = memory.peaks_bytes()
    made.peak_bytes = max(peaks.pop(0, 0), plan.peak_bytes) + sum(peaks.values())  # the straight graph came first
    return made


def is_barrier(op: Op) -> bool:
    """Its effects cannot all be seen, so it runs alone, on the first stream."""
    known = op.kind == "operator" and op.name.startswith(("aten.", "prims."))
    return not known or op.family == "aten.record_stream" or _reallocates(op)


def _reallocates(op: Op) -> bool:
    resizes = op.family.startswith(("aten.resize", "aten.set_"))
    return bool(op.writes) and (resizes or not op.family.endswith("_")) and "batch_norm" not in op.name


def _launches(trace: Trace, op: Op) -> bool:
    if is_barrier(op):
        return True
    given = {value.buffer for value in op.inputs}
    made = [value for value in op.outputs if value.buffer not in given and trace.buffers[value.buffer].on_device]
    return "inplace_view" not in op.traits and bool(op.writes or made or (op.inputs and not op.outputs))


def _cost_us(op: Op) -> float:
    if op.family.startswith(("aten.empty", "aten.new_empty")):
        return 0.0
    return _LAUNCH_US + sum(value.nbytes for value in (*op.inputs, *op.outputs)) / _BYTES_PER_US


class _Memory:
    """Which stream allocated each buffer, and until when it is held."""

    def __init__(self, trace: Trace, spare_bytes: int) -> None:
        self._trace, self.spare_bytes = trace, spare_bytes  # that one stream may have waiting to be freed
        self.owners: dict[int, int] = {}
        self.moved: set[int] = set()  # buffers that may have been allocated again, on another stream
        self.held_until: dict[int, int] = {}

    def peaks_bytes(self) -> dict[int, int]:
        changes: dict[int, dict[int, int]] = defaultdict(lambda: defaultdict(int))
        for number, buffer in enumerate(self._trace.buffers):
            if buffer.on_device and buffer.origin == "operator":
                own = changes[self.owners.get(number, 0)]
                own[buffer.born] += buffer.nbytes
                if buffer.freed is not None:
                    own[max(buffer.freed, self.held_until.get(number, 0))] -= buffer.nbytes
        return {stream: max(itertools.accumulate(own[at] for at in sorted(own))) for stream, own in changes.items()}


class _Region:
    """A clock gives, for each stream, the latest operator on it that is known to have ended."""

    def __init__(self, trace: Trace, made: Schedule, memory: _Memory, width: int) -> None:
        self._trace, self._made, self._memory = trace, made, memory
        self._start_us = max((end for _, end in made.spans_us.values()), default=0.0)
        self._tails = [-1] * width
        self._working = [-1] * width  # the latest on each stream that does more than allocate
        self._stream = 0  # of the operator before
        self._clocks = {-1: [-1] * width}
        self._writers: dict[Hashable, int] = {}
        self._users: dict[Hashable, dict[int, int]] = defaultdict(dict)  # the latest on each stream
        self._held: dict[int, None] = {}  # the oldest first
        self._latest: dict[int, int] = {}  # of what each operator follows, that which ends last

    def spread(self, step: Step) -> None:
        for at in range(step.start, step.stop):
            if _launches(self._trace, op := self._trace.ops[at]):
                self._place(at, op)
        self._memory.held_until |= dict.fromkeys(self._held, step.stop)
        chain, at = [], max(self._tails, key=self._end_us)
        while at != -1:
            chain.append(at)
            at = self._latest[at]
        self._made.critical += reversed(chain)

    def _place(self, at: int, op: Op) -> None:
        given = {value.buffer for value in op.inputs}
        new = {value.buffer for value in op.outputs} - given
        written: set[Hashable] = {*new, *(value.buffer for value in op.writes)}
        written |= {_EVERYTHING} if is_barrier(op) else set()
        written |= {_HIDDEN_STATE} if "nondeterministic_seeded" in op.traits or _KEEPS_STATE.search(op.name) else set()
        used = {*given, *written, _EVERYTHING}
        needs = {self._writers[each] for each in used if each in self._writers}
        needs.update(user for each in written for user in self._users[each].values())
        cost_us = _cost_us(op)
        self._stream = stream = 0 if is_barrier(op) else self._choose(needs) if cost_us else self._stream
        self._working[stream] = at if cost_us else self._working[stream]
        dead = self._dead(at, stream)
        needs.update(user for number in self._beyond_spare(dead) for user in self._users[number].values())
        self._order(at, stream, needs, cost_us)
        self._release(at, dead)
        for each in used:
            self._users[each][stream] = at
        self._writers |= dict.fromkeys(written, at)
        self._memory.owners |= dict.fromkeys(new, stream)
        self._memory.moved.update(value.buffer for value in op.writes if _reallocates(op))
        self._hold(at, stream, sorted(given))

    def _choose(self, needs: set[int]) -> int:
        """Following an operator that it needs anyway adds no dependency."""
        tails = self._working
        known = list(map(max, self._clocks[-1], self._clocks[-1], *(self._clocks[each] for each in needs)))
        free = [stream for stream, tail in enumerate(tails) if known[stream] >= tail]
        if free:
            return next((stream for stream in free if tails[stream] in needs), free[0])
        return min(range(len(tails)), key=lambda stream: self._end_us(tails[stream]))

    def _order(self, at: int, stream: int, needs: set[int], cost_us: float) -> None:
        made, tail = self._made, self._tails[stream]
        clock = list(self._clocks[tail])
        for need in sorted(needs, reverse=True):
            if clock[made.streams[need]] < need:
                made.waits.setdefault(at, []).append(need)
                clock = list(map(max, clock, self._clocks[need]))
        self._latest[at] = max((tail, *sorted(needs)), key=self._end_us)
        start_us = self._end_us(self._latest[at])
        made.streams[at], made.spans_us[at] = stream, (start_us, start_us + cost_us)
        clock[stream] = self._tails[stream] = at
        self._clocks[at] = clock

    def _end_us(self, at: int) -> float:
        return self._start_us if at == -1 else self._made.spans_us[at][1]

    def _hold(self, at: int, stream: int, given: list[int]) -> None:
        owners, moved = self._memory.owners, self._memory.moved
        for number in given:
            if number in owners and number not in self._held and (owners[number] != stream or number in moved):
                self._made.holds.setdefault(at, []).append(number)
                self._held[number] = None

    def _dead(self, at: int, stream: int) -> list[int]:
        """This stream's buffers that only a hold still keeps."""
        buffers, memory = self._trace.buffers, self._memory
        own = (number for number in self._held if memory.owners[number] == stream and number not in memory.moved)
        return [number for number in own if (freed := buffers[number].freed) is not None and freed <= at]

    def _beyond_spare(self, dead: list[int]) -> list[int]:
        """The oldest, whose users are waited for to get the memory back."""
        newest_first = itertools.accumulate(self._trace.buffers[number].nbytes for number in reversed(dead))
        return dead[: sum(nbytes > self._memory.spare_bytes for nbytes in newest_first)]

    def _release(self, at: int, dead: list[int]) -> None:
        clock = self._clocks[at]
        for number in dead:
            if all(clock[stream] >= user for stream, user in self._users[number].items()):
                self._made.releases.setdefault(at, []).append(number)
                self._memory.held_until[number] = at
                del self._held[number]
