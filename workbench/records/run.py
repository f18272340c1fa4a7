"""A run as the store lists it: everything but its recording and its log."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import msgspec

from workbench.records.config import Config
from workbench.records.events import Environment, RunKind
from workbench.records.summary import Summary

Status = Literal["queued", "running", "done", "failed", "cancelled", "interrupted"]


@dataclass(frozen=True)
class Run:
    id: str
    kind: RunKind
    name: str  # the experiment, the script or the imported file
    status: Status
    created_at: datetime  # in UTC
    finished_at: datetime | None = None
    config: Config | None = None
    command: tuple[str, ...] = ()  # a watched script and its arguments
    sweep: str | None = None  # an id shared by the points of one sweep
    label: str = ""
    notes: str = ""
    stage: str = ""
    error: str | None = None  # why it did not finish
    bad_input: bool = False  # and whether the user's input was the cause
    environment: Environment = field(default_factory=Environment)
    summary: Summary = field(default_factory=Summary)
    added_at: datetime | None = field(default=None, compare=False)  # when it entered the store that gave it

    @property
    def finished(self) -> bool:
        return self.status not in ("queued", "running")

    @property
    def exit_code(self) -> int:
        if self.bad_input:
            return 2
        if self.summary.verdict in ("unsound", "uncapturable"):
            return 1
        return 3 if self.status != "done" or self.summary.verdict == "inconclusive" else 0

    def to_json(self) -> dict[str, Any]:
        """The value that `--json` prints."""
        return {
            "id": self.id,
            "kind": self.kind,
            "name": self.name,
            "status": self.status,
            **msgspec.to_builtins(self.summary),
            "error": self.error,
            "created_at": self.created_at.isoformat(),
            "finished_at": self.finished_at and self.finished_at.isoformat(),
            "config": self.config and self.config.model_dump(mode="json"),
            "command": list(self.command),
            "sweep": self.sweep,
            "label": self.label,
            "notes": self.notes,
            "environment": msgspec.structs.asdict(self.environment),
        }
