"""The states of a cache entry, in the order in which it goes through them. Any of them can end in `Eager`.

An entry that has replayed for a while is tuned: it goes through `Branching` and `Racing`, and back to `Replaying`.
"""

from dataclasses import dataclass
from typing import ClassVar

from workbench.graphs.build.attempt import Branches, CapturedCall
from workbench.graphs.race import Race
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
class Branching:
    phase: ClassVar[records.Phase] = "racing"
    straight: Replaying
    branches: Branches
    branched: CapturedCall | None = None  # not verified yet


@dataclass
class Racing:
    phase: ClassVar[records.Phase] = "racing"
    straight: Replaying
    branched: Replaying | None
    race: Race


@dataclass
class Eager:
    phase: ClassVar[records.Phase] = "eager"
    reason: str


State = Warming | Verifying | Replaying | Branching | Racing | Eager
