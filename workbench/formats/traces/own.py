"""What our own Chrome exports add to torch.profiler's layout, so that they import again with the same counts."""

from collections.abc import Sequence

import msgspec

from workbench.records.events import Environment, Limit, Process, StepRange, Stray, TraceEnd, Window
from workbench.records.tables import CallKind, RangeKind

CALL_KINDS = {kind.name.lower(): kind for kind in CallKind}
RANGE_KINDS = {
    "user_annotation": RangeKind.USER,
    "eager_call": RangeKind.EAGER,
    "capture": RangeKind.CAPTURE,
    "replay": RangeKind.REPLAY,
}


class Extras(msgspec.Struct):
    """The top-level `workbench` key. Viewers show it as metadata."""

    environment: Environment = Environment()
    facts: Sequence[Limit | Stray | TraceEnd | Window | StepRange] = []
    processes: list[Process] = []
    sources: dict[int, str] = {}  # of the sites that the facts name: file and line
