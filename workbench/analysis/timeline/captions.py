"""The words on a mark and in its tooltip."""

from pathlib import PurePath
from typing import Any, NamedTuple

import pandas as pd

from workbench.analysis.names import full_name, shorten
from workbench.analysis.timeline.bars import Track
from workbench.records.recording import Recording
from workbench.records.tables import OpKind, RangeKind

_LONGEST_NAME = 600  # template arguments can run to pages, and a tooltip must fit the screen


class _Caption(NamedTuple):
    label: str
    name: str
    detail: str = ""
    source: str = ""
    link: int = 0  # the correlation id that ties a launch to its work


def captions(recording: Recording, marks: pd.DataFrame) -> pd.DataFrame:
    rows = marks[["track", "row", "count"]].to_numpy().tolist()
    return pd.DataFrame([_caption(recording, *row) for row in rows], columns=list(_Caption._fields))


def op_name(recording: Recording, name: int, kind: int) -> str:
    return recording.names[name] or OpKind(kind).name.lower()


def _caption(recording: Recording, track: int, row: int, count: int) -> _Caption:
    if count > 1:
        things = "ranges" if track < Track.HOST else "host calls" if track == Track.HOST else "operations"
        return _Caption("", f"{count:,} {things}", "Merged at this scale: zoom in to see each.")
    if track == Track.HOST:
        return _call(recording, recording.calls[row])
    if track < Track.HOST:
        marked = recording.ranges[row]
        name = recording.names[marked["name"]] or RangeKind(marked["kind"]).name.lower()
        return _Caption(name[:_LONGEST_NAME], name[:_LONGEST_NAME])
    caption = _op(recording, recording.ops[row])
    if track == Track.MISSING:
        return caption._replace(detail="It did not run here. The outline is as long as it took during capture.")
    return caption


def _call(recording: Recording, call: Any) -> _Caption:
    api, kernel = recording.names[call["name"]], recording.names[call["kernel"]]
    return _Caption(
        f"{api} · {shorten(kernel)}" if kernel else api,
        f"{api} · {_full(kernel)}" if kernel else api,
        f"Failed with CUDA error {call['result']}" if call["result"] else f"Host thread {call['thread']}",
        source_line(recording, call["site"]),
        int(call["correlation"]),
    )


def _op(recording: Recording, op: Any) -> _Caption:
    name = op_name(recording, op["name"], op["kind"])
    details = [f"stream {op['stream']}"]
    details += [f"{shape} {tuple(op[shape].tolist())}" for shape in ("grid", "block") if op[shape].any()]
    details += [f"{op['bytes']:,} bytes"] * bool(op["bytes"])
    return _Caption(
        shorten(name), _full(name), ", ".join(details), source_line(recording, op["site"]), int(op["correlation"])
    )


def _full(symbol: str) -> str:
    name = full_name(symbol)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def source_line(recording: Recording, site_id: int) -> str:
    site = recording.sites.get(int(site_id))
    return f"{PurePath(site.file).name}:{site.line}" if site else ""
