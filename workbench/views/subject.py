"""A run with all that its view and its exports are made from."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field

from workbench.analysis.comparison import Floors, Reading, compare
from workbench.analysis.steps.profile import Profile
from workbench.records.recording import Recording
from workbench.records.run import Run


@dataclass(frozen=True)
class Subject:
    run: Run
    recording: Recording
    log: str = ""
    floors: Mapping[str, Floors] = field(default_factory=dict)  # by GPU, from its calibration
    shipped: bool = False  # it comes with the workbench, and is in no store

    @functools.cached_property
    def readings(self) -> list[Reading]:
        return compare([self.run], [self.recording], self.floors).readings if self.run.summary.timings else []

    @functools.cached_property
    def profile(self) -> Profile:
        return Profile(self.recording)

    @property
    def measured_at(self) -> str:
        return self.run.environment.recorded_at or self.run.created_at.isoformat(timespec="seconds")

    def source_of(self, site_id: int) -> str:
        site = self.recording.sites.get(site_id)
        return f"{site.file}:{site.line}" if site else ""
