"""What a reader takes from a file, before anything is inferred."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.steps.arrays import by_name
from workbench.records.events import Environment, Event, Process
from workbench.records.recording import Names
from workbench.records.tables import RANGES, Table

Column = NDArray[Any]
# `sequence` is autograd's, which a backward node shares with the operator that made it; -1 if there is none.
OPERATORS = np.dtype([*RANGES.descr, ("sequence", "<i8"), ("backward", "?"), ("shapes", "<i4")])


@dataclass
class Trace:
    names: Names
    ops: Table
    calls: Table
    ranges: Table
    environment: Environment
    how_to_record: str  # with this profiler, so that the trace shows a capture
    facts: list[Event] = field(default_factory=list)
    frames: Table = field(default_factory=lambda: np.zeros(0, RANGES))  # Python calls
    has_stacks: bool = False
    operators: Table = field(default_factory=lambda: np.zeros(0, OPERATORS))
    processes: list[Process] = field(default_factory=list)
    origin_ns: int = 0  # where its times count from, since 1970; 0 if they count from then, or it does not say
    graphs_replayed: int = 0  # distinct ones, where GPU records name their graph
    ours: bool = False  # an export of ours, which states what would otherwise be inferred

    def by_name(self, names: Column, question: Callable[[str], object], dtype: type = bool) -> Column:
        """An answer for each row of a name column, asked once for each name."""
        return by_name(self.names.texts, names, question, dtype)


def joined(parts: list[Table], dtype: np.dtype[Any]) -> Table:
    return np.concatenate([part.view(f"V{dtype.itemsize}") for part in [np.zeros(0, dtype), *parts]]).view(dtype)
