"""The three columnar tables of a recording: GPU operations, host calls and named ranges.

Times are nanoseconds on one clock. The `NAME_COLUMNS` index the recording's names, where 0 is the empty name.
`site` is the id of a `Site`, and 0 where the line is not known. `process` is the number of a `Process`.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

Table = NDArray[Any]


class OpKind(IntEnum):
    KERNEL = 0
    COPY = 1
    MEMSET = 2
    GRAPH = 3  # a whole replay, from a tracer that does not look inside graphs


class CallKind(IntEnum):
    LAUNCH = 0
    COPY = 1
    MEMSET = 2
    GRAPH_LAUNCH = 3
    BEGIN_CAPTURE = 4
    END_CAPTURE = 5
    INSTANTIATE = 6
    SYNC = 7
    OTHER = 8


class RangeKind(IntEnum):
    USER = 0  # NVTX or record_function
    EAGER = 1  # one eager call of the step
    CAPTURE = 2
    REPLAY = 3  # one graphed call of the step


OPS = np.dtype(
    [
        ("kind", "u1"),
        ("name", "<i4"),
        ("start_ns", "<i8"),
        ("end_ns", "<i8"),
        ("device", "<i2"),
        ("stream", "<i8"),
        ("correlation", "<i8"),  # shared with the host call that launched it; unique in the recording
        ("in_graph", "?"),  # the GPU record itself says that it ran in a graph
        ("node", "<i4"),  # position in its `Graph.nodes`, from 1; 0 if not known
        ("site", "<i4"),  # the line that launched it or, in a replay, that captured it
        ("grid", "<i4", (3,)),
        ("block", "<i4", (3,)),
        ("bytes", "<i8"),
        ("process", "<i2"),
        ("operator", "<i4"),  # like `site`, of the launch or else of its capture
        ("module", "<i4"),
    ]
)
CALLS = np.dtype(
    [
        ("kind", "u1"),
        ("name", "<i4"),
        ("start_ns", "<i8"),
        ("end_ns", "<i8"),
        ("thread", "<i8"),
        ("correlation", "<i8"),
        ("site", "<i4"),
        ("kernel", "<i4"),
        ("graph", "<i4"),  # the number of the graph that it begins, ends or launches; 0 if not known
        ("prologue", "?"),  # made by the framework's replay function, ahead of the graph launch
        ("result", "<i4"),  # the CUDA error code
        ("process", "<i2"),
        ("operator", "<i4"),  # the framework's operator that made the call
        ("module", "<i4"),
        ("shapes", "<i4"),  # of that operator's inputs
    ]
)
RANGES = np.dtype(
    [("kind", "u1"), ("name", "<i4"), ("start_ns", "<i8"), ("end_ns", "<i8"), ("thread", "<i8"), ("process", "<i2")]
)

PROCESS_SHIFT = 32  # CUPTI's correlation ids have 32 bits. A trace of several processes numbers them above those
NAME_COLUMNS = ("name", "kernel", "operator", "module", "shapes")


def pack(table: Table) -> dict[str, bytes]:
    """Columns by name, so that a later version can add some. A column of zeros is left out, but for the first."""
    names = table.dtype.names or ()
    return {name: table[name].tobytes() for name in names if name == "kind" or table[name].any()}


def unpack(columns: dict[str, bytes], dtype: np.dtype[Any]) -> Table:
    table = np.zeros(len(columns.get("kind", b"")), dtype)
    for name in dtype.names or ():
        if name in columns:
            table[name] = np.frombuffer(columns[name], dtype[name].base).reshape(table[name].shape)
    return table
