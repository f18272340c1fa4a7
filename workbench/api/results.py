"""A result as Python sees it: plain attributes, DataFrames, and a picture in Jupyter."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from workbench.analysis.comparison import Reading
from workbench.analysis.summary import analyse
from workbench.formats.rendering.terminal import as_text, render_document
from workbench.records.events import Environment, Event
from workbench.records.recording import Recording
from workbench.records.run import Run
from workbench.records.summary import Check, Finding, Launches, Summary, Timing, Verdict
from workbench.views.run import run_json, run_view
from workbench.views.subject import Subject

if TYPE_CHECKING:
    import altair as alt
    import pandas as pd


class Result:
    """A run with its evidence. Print it for the verdict and the findings."""

    def __init__(self, run: Run, load: Callable[[], Subject]) -> None:
        self._run, self._load = run, load

    @property
    def run(self) -> Run:
        return self._run

    @property
    def recording(self) -> Recording:
        return self._load().recording

    @property
    def id(self) -> str:
        return self._run.id

    @property
    def status(self) -> str:
        return self._run.status

    @property
    def verdict(self) -> Verdict | None:
        return self._summary.verdict

    @property
    def headline(self) -> str:
        return self._summary.headline

    @property
    def findings(self) -> list[Finding]:
        return self._summary.findings

    @property
    def launches(self) -> Launches:
        return self._summary.launches

    @property
    def limits(self) -> list[str]:
        return self._summary.limits

    @property
    def timings(self) -> "pd.DataFrame":
        """With each one's time with input copies, and its speed-ups."""
        more = ["with_copies_us", "speedup", "speedup_with_copies", "mostly_floor"]
        readings = self._load().readings
        return frame([each.timing for each in readings], Timing).join(frame(readings, Reading)[more])

    @property
    def checks(self) -> "pd.DataFrame":
        return frame(self._summary.checks, Check)

    @property
    def operations(self) -> "pd.DataFrame":
        """Each kernel, copy and memset of the timeline, with its part in the graph, its step, operator and line."""
        from workbench.api.operations import operations

        return operations(self._load().profile)

    @property
    def steps(self) -> "pd.DataFrame":
        """Each step of a trace or a watched run, with its busy time and its idle time by cause."""
        from workbench.api.steps import step_frame

        return step_frame(self._load().profile)

    def timeline(self) -> "alt.LayerChart":
        from workbench.charts.timeline import timeline_chart

        return timeline_chart(self.recording)

    def to_json(self) -> dict[str, Any]:
        """What the command line's `--json` prints."""
        return run_json(self._load())

    @property
    def _summary(self) -> Summary:
        return self.run.summary

    def __repr__(self) -> str:
        return as_text(render_document(run_view(self._load())))

    def _repr_html_(self) -> str:
        from workbench.api.display import as_html

        return as_html(run_view(self._load()))


class LocalResult(Result):
    """The result of a check or a watch in this process. It is in no store until it is saved."""

    def __init__(self, run: Run) -> None:
        super().__init__(run, lambda: Subject(self.run, self._caught_up()))
        self._events: list[Event] = []
        self._recording, self._analysed = Recording(), 0

    def _emit(self, event: Event) -> None:
        self._events.append(event)

    def _end(self, **changes: Any) -> None:
        self._run = dataclasses.replace(self._run, **changes)

    def _caught_up(self) -> Recording:
        self._recording.extend(self._events[self._recording.length :])
        return self._recording

    @property
    def run(self) -> Run:
        if (recording := self._caught_up()).length != self._analysed:
            self._analysed = recording.length
            self._end(summary=analyse(recording), environment=recording.last(Environment) or Environment())
        return self._run

    def save(self, label: str = "") -> str:
        """Stores it, so that the app and `workbench show` can open it, and gives its id."""
        from workbench.lab import Lab

        with Lab() as lab:
            return lab.runs.add(dataclasses.replace(self.run, label=label), self._events).id


def frame(rows: list[Any], kind: type[msgspec.Struct]) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame([msgspec.structs.asdict(row) for row in rows], columns=list(kind.__struct_fields__))
