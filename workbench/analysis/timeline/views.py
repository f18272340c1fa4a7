"""Which part of a recording to look at: calls aligned on one scale, or all of it on its own clock."""

import functools
import statistics
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from workbench.analysis.accounting import account
from workbench.analysis.steps.profile import Profile
from workbench.analysis.timeline import spans
from workbench.analysis.timeline.bars import KINDS, PAINTS, Paint, Track, all_bars
from workbench.analysis.timeline.focus import Focus, family, named, picked_row
from workbench.analysis.timeline.place import Pick, Place, Window
from workbench.analysis.timeline.scene import Layout, Scene
from workbench.records.recording import Recording

_REPLAYS_SHOWN, _REPLAYS_TRIED = 3, 20
_CAPTURE_STRETCH = 1.25  # how far the scale is widened to hold the whole capture
_REPLAY_STRETCH = 10  # and to hold calls slower than the usual replay
_QUEUED_NS = 1_000_000  # far longer than a traced launch takes to reach an idle GPU
_LEAD, _TRAIL = 0.01, 0.12  # margins, as shares of the window; the last bar's label needs the room after it


@dataclass(frozen=True)
class Panel:
    """What the host asked for between two times, drawn from `origin_ns`."""

    title: str
    start_ns: int
    end_ns: int
    origin_ns: int
    note: str = ""


@dataclass(frozen=True)
class View:
    panels: tuple[Panel, ...]
    window_us: Window  # where it opens
    aligned: bool
    graph: int = 0  # the number of the graph that it is about; 0 if not known


class Timeline:
    """An index of a recording as it is now. Make one, then ask it for as many views and zooms as are needed."""

    def __init__(self, recording: Recording) -> None:
        self.accounting = accounting = account(recording)
        self.recording = recording
        self.bars = all_bars(recording, accounting)
        self._eager = spans.eager_calls(recording)
        self._captures = spans.captures(recording, accounting)
        self._profile = Profile(recording, accounting=accounting)
        steps = spans.piecewise_steps(self._profile)
        self._replays = spans.replays(recording, accounting) if steps is None else steps
        self.unit = "Replay" if steps is None else "Step"  # what `replays` counts
        self._ranges = self.bars[self.bars["track"].to_numpy() == Track.RANGES]
        # Each zoom asks for these again, and each costs a pass over the recording.
        self._views: dict[tuple[bool, int | None], View] = {}
        self._named = functools.lru_cache(1)(functools.partial(named, recording))
        self._family = functools.lru_cache(1)(functools.partial(family, recording, accounting))
        self._latest: tuple[tuple[Panel, ...], Layout] | None = None

    @property
    def empty(self) -> bool:
        return self.bars.empty

    @property
    def replays(self) -> int:
        return len(self._replays)

    @property
    def can_align(self) -> bool:
        return bool(len(self._eager) or len(self._captures) or len(self._replays))

    def opening(self) -> View:
        return self.view(self.opening_place)

    @functools.cached_property
    def opening_place(self) -> Place:
        """The typical replay or, if that stalls, the next of its graph that does not.

        It is named by number, since a shared link that names none has its window in the typical replay's time.
        """
        first = self.typical_replay() - 1
        graphs = self._replays["graph"].to_numpy()[first:]
        own = first + np.flatnonzero(graphs == graphs[:1])[:_REPLAYS_TRIED]
        steady = next((index for index in own.tolist() if not self._stalls(index)), first)
        return Place(replay=None if steady == first else steady + 1)

    def view(self, place: Place) -> View:
        whole = place.whole or not self.can_align
        if (key := (whole, None if whole else place.replay)) not in self._views:
            self._views[key] = self.whole() if whole else self.aligned(place.replay)
        return self._views[key]

    def extent(self, view: View) -> Window:
        """The window that holds all of a view. A range that only encloses a call does not widen it."""
        parts = [(bars, panel.origin_ns) for panel in view.panels if len(bars := self._own(view, panel))]
        low_ns = min((int(bars["start_ns"].min()) - origin_ns for bars, origin_ns in parts), default=0)
        return padded(low_ns, max((int(bars["end_ns"].max()) - origin_ns for bars, origin_ns in parts), default=0))

    def replay_for(self, at_ns: int) -> int | None:
        """The number of the last replay begun by then or, during a capture, of its graph's first."""
        capturing = self._captures[(self._captures["start_ns"] <= at_ns) & (at_ns <= self._captures["end_ns"])]
        if len(own := np.flatnonzero(self._replays["graph"].isin(capturing["graph"]))):
            return int(own[0]) + 1
        return int(np.searchsorted(self._replays["start_ns"], at_ns, "right")) or None

    def bar(self, pick: Pick) -> dict[str, int]:
        """Its row of `bars`. For an outline, that of the operation which it stands for."""
        tracks = [track for track in Track if KINDS[track] == ("op" if pick.kind == "missing" else pick.kind)]
        rows = self.bars[self.bars["row"].to_numpy() == pick.row]
        return {str(name): int(value) for name, value in rows[rows["track"].isin(tracks)].iloc[0].items()}

    def focus(self, pick: Pick | None = None, find: str = "") -> Focus | None:
        """The matches of a search, until something else is selected. None, with neither."""
        found = self._named(find) if find.strip() else None
        if pick is None or picked_row(self.recording, pick) is None:
            return found
        return found if found and found.of(pick.kind)[pick.row] else self._family(pick)

    def typical_replay(self) -> int:
        """From 1. A graph's first replay also uploads it, so this is its second; of a faulty graph, if there is one."""
        lacking_ns = self.bars["at_ns"][self.bars["track"] == Track.MISSING].to_numpy()
        first = int(np.searchsorted(self._replays["end_ns"], lacking_ns[0])) if len(lacking_ns) else 0
        graphs = self._replays["graph"].to_numpy()[first:]
        own = np.flatnonzero(graphs == graphs[:1])[:2]
        return first + int(own[-1]) + 1 if len(own) else 1

    def aligned(self, replay: int | None = None, replays: int = _REPLAYS_SHOWN) -> View:
        """An eager call, a capture, and `replays` replays from number `replay`, each timed from its first launch."""
        first = max(min(replay or self.typical_replay(), self.replays), 1) - 1
        shown = range(first, min(first + replays, self.replays))
        eager = [self._panel("Eager call", self._eager, index) for index in self._typical_eager()]
        captures = [self._panel("Capture", self._captures, index) for index in self._capture_for(first)]
        graphed = [
            self._panel(f"{self.unit} {index + 1:,} of {self.replays:,}", self._replays, index) for index in shown
        ]
        eager, graphed = ([self._past_queue(panel) for panel in panels] for panels in (eager, graphed))
        length_ns = _scale_ns(*([self._length_ns(panel) for panel in panels] for panels in (eager, captures, graphed)))
        captures = [self._showing_drop(panel, length_ns) for panel in captures]
        graph = int(self._replays["graph"].iloc[first]) if graphed else 0
        return View((*eager, *captures, *graphed), padded(0, length_ns), aligned=True, graph=graph)

    def whole(self) -> View:
        """Everything. With no calls to align, this is the first view, so it opens on a part that can be read."""
        start_ns, end_ns = (0, 0) if self.empty else (int(self.bars["at_ns"].min()), int(self.bars["end_ns"].max()))
        part = None if self.can_align else spans.readable(self._profile)
        low_ns, high_ns = part or (start_ns, end_ns)
        panel = Panel("Whole recording", start_ns, end_ns, start_ns)
        return View((self._noted(panel),), padded(low_ns - start_ns, high_ns - start_ns), aligned=False)

    def scene(self, view: View, window_us: Window | None = None, focus: Focus | None = None) -> Scene:
        low_us, high_us = window_us or view.window_us
        return self.layout(view).scene(round(low_us * 1e3), round(high_us * 1e3), focus)

    def layout(self, view: View) -> Layout:
        latest = self._latest
        if latest is None or latest[0] != view.panels:
            panels = [self._timed(view, panel) for panel in view.panels]
            self._latest = latest = view.panels, Layout(self.recording, panels or [self.bars[:0]])
        return latest[1]

    def _timed(self, view: View, panel: Panel) -> pd.DataFrame:
        """The panel's bars from its origin, with the named ranges that were open when it began."""
        bars, ranges = self._own(view, panel), self._ranges
        around = ranges[(ranges["start_ns"] < panel.start_ns) & (ranges["end_ns"] > panel.start_ns)]
        bars = pd.concat([around, bars]) if len(around) else bars
        return bars.assign(**{edge: bars[edge] - panel.origin_ns for edge in ("start_ns", "end_ns")})

    def _own(self, view: View, panel: Panel) -> pd.DataFrame:
        bars = self._slice(panel)
        return bars[bars["track"] != Track.STEPS] if view.aligned else bars

    def _typical_eager(self) -> list[int]:
        """The call of median length: the first ones load kernels and fill the allocator."""
        by_length = np.argsort((self._eager["end_ns"] - self._eager["start_ns"]).to_numpy(), kind="stable")
        return [int(by_length[(len(by_length) - 1) // 2])] if len(by_length) else []

    def _capture_for(self, replay: int) -> list[int]:
        """The capture that made this replay's graph; if that is not known, one that dropped work, or else the first."""
        graph = self._replays["graph"].iloc[replay] if self.replays else 0
        if graph and len(made := np.flatnonzero(self._captures["graph"] == graph)):
            return [int(made[0])]
        if self._captures.empty:
            return []
        dropped_ns = self.bars["at_ns"][self.bars["paint"] == PAINTS.index(Paint.DROPPED)].to_numpy()
        return [int(np.searchsorted(self._captures["start_ns"], dropped_ns[0], "right")) - 1 if len(dropped_ns) else 0]

    def _panel(self, title: str, table: pd.DataFrame, index: int) -> Panel:
        start_ns, end_ns = (int(table[edge].iloc[index]) for edge in ("start_ns", "end_ns"))
        # Before its first launch a call only runs Python, which the tracer slows by an amount that varies.
        panel = Panel(title, start_ns, end_ns, start_ns)
        asked_ns = self._work(panel)["at_ns"]
        return self._noted(replace(panel, origin_ns=int(asked_ns.iloc[0])) if len(asked_ns) else panel)

    def _noted(self, panel: Panel) -> Panel:
        bars = self._slice(panel)
        ran = (bars["track"] == Track.GPU).to_numpy()
        counted = ran | (bars["track"] == Track.MISSING) | (bars["paint"] == PAINTS.index(Paint.CAPTURED))
        counts = np.bincount(bars["paint"][counted], bars["count"][counted], len(PAINTS)).astype(int)
        words = ("launched eagerly", "recorded", "in the graph", "in the prologue", "dropped", "missing", "other")
        parts = [f"{count:,} {word}" for count, word in zip(counts, words, strict=True) if count]
        work_us = (bars["end_ns"] - bars["start_ns"])[ran].sum() / 1e3
        return replace(panel, note=", ".join(parts) + f" · {work_us:,.1f} µs of GPU work" * bool(ran.any()))

    def _slice(self, panel: Panel) -> pd.DataFrame:
        first, last = np.searchsorted(self.bars["at_ns"].to_numpy(), (panel.start_ns, panel.end_ns + 1))
        return self.bars.iloc[first:last]

    def _work(self, panel: Panel) -> pd.DataFrame:
        bars = self._slice(panel)
        return bars[bars["paint"] != PAINTS.index(Paint.OTHER)]

    def _length_ns(self, panel: Panel) -> int:
        """To the end of its work. A wait for the GPU, or the tracer's own flush, may stretch the range far beyond."""
        work = self._work(panel)
        return (panel.end_ns if work.empty else int(work["end_ns"].max())) - panel.origin_ns

    def _showing_drop(self, capture: Panel, length_ns: int) -> Panel:
        """A capture can be far slower than the calls that set the scale. Its first dropped launch stays in sight."""
        bars = self._slice(capture)
        dropped = bars[(bars["paint"] == PAINTS.index(Paint.DROPPED)) & (bars["track"] == Track.GPU)]
        if dropped.empty or dropped["end_ns"].iloc[0] - capture.origin_ns <= length_ns:
            return capture
        start_ns, end_ns = int(dropped["start_ns"].iloc[0]), int(dropped["end_ns"].iloc[0])
        return _moved(capture, min(start_ns, end_ns - length_ns * 3 // 4))

    def _stalls(self, replay: int) -> bool:
        """Whether its operations are specks with long waits between them, as behind another stream or rank."""
        bars = self._slice(self._panel("", self._replays, replay))
        ran = bars[bars["track"] == Track.GPU]
        if ran.empty:
            return False
        busy_ns = int((ran["end_ns"] - ran["start_ns"]).sum())
        return int(ran["end_ns"].max() - ran["start_ns"].min()) - busy_ns > max(busy_ns, _QUEUED_NS)

    def _past_queue(self, panel: Panel) -> Panel:
        """Where the host runs ahead of the GPU, a call's work waits behind earlier calls. That wait is not its own."""
        bars = self._slice(panel)
        ran = bars[bars["track"] == Track.GPU]
        if ran.empty:
            return panel
        start_ns, end_ns = int(ran["start_ns"].min()), int(ran["end_ns"].max())
        return _moved(panel, start_ns) if start_ns - panel.end_ns > max(end_ns - start_ns, _QUEUED_NS) else panel


def _scale_ns(eager_ns: list[int], capture_ns: list[int], replay_ns: list[int]) -> int:
    """Long enough for every call, but for those that would shrink the usual replay to a speck."""
    if replay_ns:
        longest_ns = _REPLAY_STRETCH * statistics.median_low(replay_ns)
        eager_ns = [length_ns if length_ns <= longest_ns else longest_ns // 5 for length_ns in eager_ns]
        replay_ns = [length_ns for length_ns in replay_ns if length_ns <= max(longest_ns, min(replay_ns))]
    scale_ns = max(eager_ns + replay_ns or capture_ns, default=0)
    return max([scale_ns, *(length_ns for length_ns in capture_ns if length_ns <= _CAPTURE_STRETCH * scale_ns)])


def _moved(panel: Panel, origin_ns: int) -> Panel:
    title = f"{panel.title}, from {(origin_ns - panel.origin_ns) / 1e3:,.0f} µs after its first launch"
    return replace(panel, title=title, origin_ns=origin_ns)


def padded(low_ns: int, high_ns: int) -> Window:
    length_ns = max(high_ns - low_ns, 1000)
    return (low_ns - _LEAD * length_ns) / 1e3, (low_ns + (1 + _TRAIL) * length_ns) / 1e3
