"""A driver call as a listener is shown it, on the thread that made it."""

from dataclasses import dataclass
from types import FrameType

from workbench.records.tables import CallKind


@dataclass(frozen=True, slots=True)
class Call:
    """`frame` would keep the user's tensors alive, so a listener must not keep the call."""

    kind: CallKind
    function: str
    symbol: str
    correlation: int
    site: int
    frame: FrameType | None
    stream: int
    event: int
    grid: tuple[int, ...]  # of a launch: the grid, then the block
    values: list[bytes]  # each kernel argument; or a copy's or memset's addresses, value and size
