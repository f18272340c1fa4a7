"""The states of a cache entry, in the order in which it goes through them. Any of them can end in `Eager`."""

from dataclasses import dataclass, field
from typing import ClassVar

from workbench.graphs.build.attempt import CapturedCall
from workbench.records import plan as records


@dataclass
class Warming:
    phase: ClassVar[records.Phase] = "warming"
    calls: int  # that come before the capture
    lent: CapturedCall | None = None  # graphs for other strides, which are tried first


@dataclass
class Verifying:
    phase: ClassVar[records.Phase] = "verifying"
    captured: CapturedCall
    lent: bool = False


@dataclass
class Replaying:
    phase: ClassVar[records.Phase] = "graphed"
    captured: CapturedCall
    discardable: bool  # whether a replay that nobody wanted would leave no trace


@dataclass
class Racing:
    phase: ClassVar[records.Phase] = "racing"
    replaying: Replaying
    replays_s: list[float] = field(default_factory=list)
    eager_s: list[float] = field(default_factory=list)


@dataclass
class Eager:
    phase: ClassVar[records.Phase] = "eager"
    reason: str


State = Warming | Verifying | Racing | Replaying | Eager
