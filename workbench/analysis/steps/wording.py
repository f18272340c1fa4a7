"""A profile in sentences: its headline, what graphs would gain, and what to do next."""

from workbench.analysis.steps.estimate import ERROR, Estimate, estimate
from workbench.analysis.steps.gaps import Cause
from workbench.analysis.steps.measuring import Kind
from workbench.analysis.steps.profile import Profile
from workbench.analysis.words import count, microseconds, process_name
from workbench.records.events import Intent, Limit, Process
from workbench.records.summary import Verdict
from workbench.records.tables import CallKind

CAUSES = {
    Cause.LAUNCHING: "the host was still launching",
    Cause.READ_BACK: "the host waited on a read-back or a sync",
    Cause.COPY: "the host copied",
    Cause.OTHER_STREAM: "queued work waited on another stream or rank",
    Cause.OTHER_CODE: "the host ran other code",
    Cause.DISPATCH: "the GPU went from one queued kernel to the next",
    Cause.UNRECORDED: "replays have holes, where the profiler probably missed their kernels",
}
_BUSY = 0.85


def duration(value_us: float) -> str:
    """In the unit that gives it three or four digits."""
    value, unit = (value_us / 1e6, "s") if abs(value_us) >= 1e6 else (value_us / 1e3, "ms")
    return microseconds(value_us) if abs(value_us) < 1000 else f"{value:,.{2 if abs(value) < 10 else 1}f} {unit}"


def with_steps(verdict_sentence: str, verdict: Verdict | None, profile: Profile) -> str:
    """A run's headline. A fault stands alone. A profile of no capture was never after a verdict, so its time does."""
    if not profile or verdict in ("unsound", "uncapturable"):
        return verdict_sentence
    recording = profile.recording
    captured = (recording.calls["kind"] == CallKind.BEGIN_CAPTURE).any()
    imported = any(intent.kind == "import" for intent in recording.all(Intent))
    if imported and not captured and not any(limit.blocking for limit in recording.all(Limit)):
        return headline(profile)
    return f"{verdict_sentence} {headline(profile)}" if profile.has_steps else verdict_sentence


def headline(profile: Profile) -> str:
    kind = profile.main
    return f"{time_sentence(profile, kind)} {gain_sentence(kind, brief=True)}"


def name_of(profile: Profile, kind: Kind) -> str:
    """Of its process."""
    known = (each for each in profile.recording.processes if each.number == kind.work.process)
    return process_name(next(known, Process(kind.work.process)))


def time_sentence(profile: Profile, kind: Kind) -> str:
    total_us = max(kind.idle_us + kind.busy_us + kind.between_us, 1e-9)
    inside, outside, idle = (us / total_us for us in (kind.busy_us - kind.outside_us, kind.outside_us, kind.idle_us))
    step = "The recording" if kind.measured.found.whole else f"A {kind.phase + ' ' * bool(kind.phase)}step"
    where = f" on {name_of(profile, kind)}" if profile.processes[1:] else ""
    shares = f"{inside:.0%} in graphs, {outside:.0%} outside them" if inside else f"{outside:.0%} in eager work"
    cause = main_cause(kind)
    why = f", mainly because {CAUSES[cause]}" if cause is not None and idle >= 1 - _BUSY else ""
    rest = f"{idle:.0%} {'with no record' if cause == Cause.UNRECORDED else 'idle'}"
    return f"{step} takes {duration(kind.time_us)}{where}. The GPU spends {shares} and {rest}{why}."


def main_cause(kind: Kind) -> Cause | None:
    idle = kind.idle_by_cause_us
    return max(idle, key=idle.__getitem__, default=None)


def gain_sentence(kind: Kind, *, brief: bool = False) -> str:
    guess = estimate(kind)
    more = "More graphs" if kind.outside_us < kind.busy_us else "Graphs"
    if guess.is_one_graph:
        return "It is one graph already."
    if not guess.helps:
        busy = kind.busy_us + kind.between_us >= _BUSY * kind.time_us
        return f"{more} will not help: " + (
            "the GPU is already busy." if busy else "launching is not what it waits for."
        )
    if kind.measured.found.whole:
        return f"With no host between its kernels it would take an estimated {duration(guess.graphed_us)}."
    took = f"an estimated {duration(guess.graphed_us)}" if brief else f"{duration(guess.graphed_us)} ± {ERROR:.0%}"
    return f"As one graph it would take {took}{_waiting(kind)}: {gain(guess)}."


def gain(guess: Estimate) -> str:
    least, most = (f"{value:.{1 if value < 10 else 0}f}" for value in (guess.least_gain, guess.most_gain))
    return f"up to {most}× faster" if least in ("1.0", most) else f"{least} to {most}× faster"


def _waiting(kind: Kind) -> str:
    waits_us = kind.idle_by_cause_us.get(Cause.OTHER_STREAM, 0.0)
    return f", and still wait {duration(waits_us)} on other streams or ranks" if waits_us > 0.05 * kind.time_us else ""


def found_sentence(profile: Profile, kind: Kind) -> str:
    found = kind.measured.found
    if found.whole:
        return (
            "No step can be told, so this is the whole recording. To get steps, record at least three, and mark each "
            "with profiler.step(), record_function or NVTX."
        )
    by = f"the range {found.by}" if found.by else "the repeating sequence of launches"
    if len(kind.steps) == 1:
        return f"One step, by {by}. The first step under a profiler is often slow, so record several to be sure."
    return f"Medians of {count(len(kind.steps), 'step')}, found by {by}."
