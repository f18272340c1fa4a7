"""A demo: a title and ordered steps, each a view of a run with a few lines of text. Field names are its TOML keys."""

from typing import Annotated, Literal, get_args

import msgspec

from workbench.records.config import Value
from workbench.records.run import Run

View = Literal["verdict", "timeline", "steps", "checks", "times", "plan", "source", "compare"]
VIEWS: tuple[View, ...] = get_args(View)
MAX_STEPS = 50
MAX_TITLE = 120
MAX_TEXT = 4000
_Text = Annotated[str, msgspec.Meta(max_length=MAX_TEXT)]


class Match(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A run by what was run, which stays true when it is recorded again under another id."""

    experiment: str
    graph: str | None = None
    params: dict[str, Value] = {}
    arguments: tuple[str, ...] | None = None  # of a watched script

    def fits(self, run: Run) -> bool:
        if run.status != "done" or run.name != self.experiment:
            return False
        if self.arguments not in (None, run.command[1:]):
            return False
        if run.config is None:  # a trace or a watched program, by its name
            return self.graph is None and not self.params
        own = run.config.params
        alike = (  # as in a config, "Triton" is triton and "64" is 64
            name in own and (own[name] == value or str(own[name]).lower() == str(value).lower())
            for name, value in self.params.items()
        )
        return self.graph in (None, run.config.graph) and all(alike)


class Step(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    title: Annotated[str, msgspec.Meta(max_length=MAX_TITLE)] = ""
    view: View
    run: str | Match
    baseline: str | Match | None = None  # what the compare view sets the run against
    text: _Text = ""

    def __post_init__(self) -> None:
        if (self.view == "compare") != (self.baseline is not None):
            raise ValueError("the compare view needs a baseline, and no other view takes one")

    @property
    def run_ids(self) -> list[str]:
        """The baseline first. A `Match` that has not been looked up gives none."""
        return [each for each in (self.baseline, self.run) if isinstance(each, str)]


class Demo(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    title: Annotated[str, msgspec.Meta(pattern=r"\S", max_length=MAX_TITLE)]
    text: _Text = ""
    steps: Annotated[list[Step], msgspec.Meta(min_length=1, max_length=MAX_STEPS)] = msgspec.field(name="step")

    @property
    def run_ids(self) -> list[str]:
        return list(dict.fromkeys(run_id for step in self.steps for run_id in step.run_ids))
