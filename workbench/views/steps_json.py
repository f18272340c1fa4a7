"""The step report as `show --json` gives it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from workbench.analysis.steps.blockers import blockers
from workbench.analysis.steps.estimate import estimate
from workbench.analysis.steps.profile import Profile
from workbench.analysis.steps.ranking import By, Row, line_of, rankings

_MOST_ROWS = 100


def steps_json(profile: Profile) -> dict[str, object]:
    """The report's figures beyond a run's `steps`."""
    kind, guess = profile.main, estimate(profile.main)

    def listed(ranked: Mapping[By, Sequence[Row]]) -> dict[By, list[dict[str, object]]]:
        return {
            by: [
                {"name": row.name, "line": row.line, "per_step": row.per_step, "time_us": row.time_us}
                | ({} if row.cause is None else {"cause": row.cause.name.lower()})
                for row in found[:_MOST_ROWS]
            ]
            for by, found in ranked.items()
        }

    return {
        "whole_recording": kind.measured.found.whole,
        "process": kind.work.process,
        "time_us": kind.time_us,
        "busy_us": kind.busy_us,
        "idle_us": {cause.name.lower(): us for cause, us in kind.idle_by_cause_us.items()},
        "estimated_gain": [guess.least_gain, guess.most_gain],
        "blockers": [
            {"what": each.what, "operator": each.operator, "line": line_of(kind, each.site), "at_edge": each.at_edge}
            for each in blockers(kind)
        ],
        "collectives": [
            {"process": each.work.process, **asdict(times)}
            for each, times in zip(profile.processes, profile.collectives, strict=True)
        ],
        **{
            key: listed(ranked)
            for key, ranked in zip(("gaps", "outside_graphs", "in_graphs"), rankings(kind), strict=True)
        },
    }
