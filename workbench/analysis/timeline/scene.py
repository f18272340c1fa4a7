"""The marks of one view: bounded in number, stacked in rows, and captioned."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from workbench.analysis.timeline import lanes
from workbench.analysis.timeline.bars import KINDS, PAINTS, Paint, Track
from workbench.analysis.timeline.captions import captions
from workbench.analysis.timeline.detail import Detail
from workbench.analysis.timeline.focus import Focus
from workbench.analysis.timeline.totals import Totals
from workbench.records.recording import Recording

MAX_MARKS = 5000


@dataclass(frozen=True)
class Scene:
    """`marks` has `id` (its `Pick`; empty if merged), `panel`, `lane`, `depth`, `start_us`, `end_us`, `paint`,
    `on_host`, `count`, `lit`, and the captions `label`, `name`, `detail`, `source` and `link`. `lanes` has a row for
    each `lane`: its `panel`, `name`, `depth` and `note`. `totals` has the GPU operations inside the window, by panel,
    name and paint.
    """

    marks: pd.DataFrame
    lanes: pd.DataFrame
    totals: pd.DataFrame
    paints: tuple[Paint, ...]  # those of the whole view, so that a legend holds still
    visible: int  # GPU operations and host calls inside the window
    beyond: tuple[int, ...]  # for each panel, those outside it
    overlaid: int  # marks that overlap more deeply than a lane stacks

    @property
    def outside(self) -> int:
        return sum(self.beyond)


class Layout:
    """The bars of a view, each timed from its panel's origin and put in its lane. Zooming changes none of this."""

    def __init__(self, recording: Recording, panels: Sequence[pd.DataFrame]) -> None:
        self._recording = recording
        self.bars, self._lanes = _in_lanes(recording, panels)
        self._edges = np.cumsum([len(bars) for bars in panels])[:-1]
        self._paints = tuple(PAINTS[paint] for paint in np.flatnonzero(np.bincount(self.bars["paint"])))
        self._recorded = self.bars["track"].between(Track.HOST, Track.GPU).to_numpy()
        self._totals = Totals(recording, self.bars, self._lanes["panel"].to_numpy())
        self._reach = self.bars.groupby("lane").agg({"count": "sum", "start_ns": "min", "end_ns": "max"})
        self._latest: tuple[Focus | None, Detail] | None = None

    def scene(self, low_ns: int, high_ns: int, focus: Focus | None = None) -> Scene:
        inside = (self.bars["end_ns"].to_numpy() >= low_ns) & (self.bars["start_ns"].to_numpy() <= high_ns)
        marks = lanes.stack(self._detail(focus).within(low_ns, high_ns, MAX_MARKS))
        seen = marks[(marks["end_ns"] >= low_ns) & (marks["start_ns"] <= high_ns)]
        deepest = marks.groupby("lane")["depth"].max().reindex(self._lanes.index, fill_value=0)
        return Scene(
            marks=_marks(self._recording, marks, self._lanes),
            lanes=self._lanes.assign(depth=deepest + 1, note=self._elsewhere(seen, low_ns, high_ns)),
            totals=self._totals.of(inside),
            paints=self._paints,
            visible=int(np.count_nonzero(self._recorded & inside)),
            beyond=tuple(int(np.count_nonzero(part)) for part in np.split(self._recorded & ~inside, self._edges)),
            overlaid=int(seen["overlaid"].sum()),
        )

    def _elsewhere(self, seen: pd.DataFrame, low_ns: int, high_ns: int) -> list[str]:
        """For each lane with nothing in the window, how much it has and on which side."""
        busy = set(seen["lane"].unique().tolist())
        return [
            "" if lane in busy else f"{count:,} {_side(start_ns > high_ns, end_ns < low_ns)}"
            for lane, (count, start_ns, end_ns) in enumerate(self._reach.to_numpy().tolist())
        ]

    def _detail(self, focus: Focus | None) -> Detail:
        latest = self._latest
        if latest is None or latest[0] is not focus:
            self._latest = latest = focus, Detail(self.bars.assign(lit=focus.covers(self.bars) if focus else True))
        return latest[1]


def _side(all_later: bool, all_earlier: bool) -> str:
    return "later" if all_later else "earlier" if all_earlier else "earlier or later"


def _in_lanes(recording: Recording, panels: Sequence[pd.DataFrame]) -> tuple[pd.DataFrame, pd.DataFrame]:
    parts, rows = [], list[tuple[int, str]]()
    for panel, bars in enumerate(panels):
        placed, names = lanes.assign(bars, recording.processes)
        parts.append(placed.assign(lane=placed["lane"] + len(rows)))
        rows += [(panel, name) for name in names]
    return pd.concat(parts, ignore_index=True), pd.DataFrame(rows, columns=["panel", "name"]).astype({"panel": int})


def _marks(recording: Recording, marks: pd.DataFrame, lane_rows: pd.DataFrame) -> pd.DataFrame:
    things = marks[["track", "row", "count"]].to_numpy().tolist()
    placed = marks[["lane", "depth", "count", "lit"]].assign(
        id=[f"{KINDS[track]}-{row}" if count == 1 else "" for track, row, count in things],
        panel=lane_rows["panel"].to_numpy()[marks["lane"]],
        start_us=marks["start_ns"] / 1e3,
        end_us=marks["end_ns"] / 1e3,
        paint=[PAINTS[paint].value for paint in marks["paint"]],
        on_host=marks["track"] <= Track.HOST,
    )
    return placed.join(captions(recording, marks))
