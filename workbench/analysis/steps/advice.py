"""What the owner of a profile should do next, the largest share of the step first."""

from collections.abc import Iterator, Sequence

from workbench.analysis.steps.blockers import Blocker
from workbench.analysis.steps.estimate import estimate
from workbench.analysis.steps.gaps import Cause
from workbench.analysis.steps.measuring import Kind
from workbench.analysis.steps.profile import Profile
from workbench.analysis.steps.ranking import Row, ranked_gaps, ranked_work
from workbench.analysis.steps.wording import CAUSES, duration, name_of
from workbench.analysis.words import count

_WORTH_A_WORD = 0.1  # of the step
_REMEDIES = {
    Cause.READ_BACK: "Each .item(), .cpu() or synchronize() empties the GPU's queue: do it less often, or a step late.",
    Cause.COPY: "Copy from pinned memory with non_blocking=True, or make the tensor on the GPU.",
    Cause.OTHER_STREAM: "Graphs do not remove this. What it waited for is not in this profile: it may be another rank, "
    "another process on this GPU, or work that the profiler did not record.",
    Cause.OTHER_CODE: "A graph removes that only if it is inside the capture. Move any loading to another thread.",
    Cause.DISPATCH: "Only fewer kernels remove this: fuse them, as torch.compile does.",
    Cause.UNRECORDED: "That time is likely work, unless another process shares the GPU. To see it, profile with a "
    "newer CUDA, or with `nsys profile --cuda-graph-trace=node`.",
}
_ONE_STALL = "It is one stall, as start-up or the profiler itself can cause. Record several steps to see if it recurs."
_IN_A_SERVER = (
    "Turn on the server's own graphs (in vLLM, no `enforce_eager`), and see that its capture sizes reach this batch."
)


def next_steps(profile: Profile, blocking: Sequence[Blocker]) -> list[str]:
    kind = profile.main
    found = [*_idle(kind, blocking), *_collectives(profile), *_transfers(kind), *_kernels(kind)]
    return [text for us, text in sorted(found, key=lambda pair: -pair[0]) if us >= _WORTH_A_WORD * kind.time_us]


def _idle(kind: Kind, blocking: Sequence[Blocker]) -> Iterator[tuple[float, str]]:
    guess, idle, gaps = estimate(kind), kind.idle_by_cause_us, ranked_gaps(kind, "operator")
    launching_us = idle.get(Cause.LAUNCHING, 0.0)
    if guess.is_one_graph:
        yield launching_us, f"The GPU waits {duration(launching_us)} for each replay. Put more work into the graph."
    elif guess.helps:
        yield max(launching_us, _WORTH_A_WORD * kind.time_us), _capture(kind, blocking)
    for cause, remedy in _REMEDIES.items():
        if worst := next((row for row in gaps if row.cause == cause), None):
            where = "at" if cause in (Cause.READ_BACK, Cause.COPY) else "before"
            where = "" if cause in (Cause.DISPATCH, Cause.UNRECORDED) else f", most of all {where} {_named(worst)}"
            if len(kind.steps) == 1 and worst.span_ns[1] - worst.span_ns[0] > 500 * kind.time_us:
                remedy = _ONE_STALL
            elif cause == Cause.OTHER_CODE and any(each.what == "changing shape" for each in blocking):
                remedy += " Shapes change too, and cuDNN or a compiler may be planning anew for each."
            yield idle[cause], f"For {duration(idle[cause])} {CAUSES[cause]}{where}. {remedy}"


def _capture(kind: Kind, blocking: Sequence[Blocker]) -> str:
    within = sum(not each.at_edge for each in blocking)
    what = "what is still outside graphs" if kind.outside_us < kind.busy_us else "the step"
    if kind.phase:
        return f"Capture {what}. {_IN_A_SERVER}"
    if any(name.startswith("Optimizer.step#Adam") for name in kind.work.recording.names):
        what += " (its optimiser needs `capturable=True`)"
    if within:
        return (
            f"Capture {what}. Mend the {count(within, 'place')} below first, or wrap it in `workbench.Graphed`, which "
            "runs those eagerly. `workbench run` then measures the gain."
        )
    return (
        f"Capture {what}, with `torch.cuda.graph` or `workbench.Graphed`. Nothing within it would break that. "
        "`workbench run` then checks the graph and measures the gain."
    )


def _collectives(profile: Profile) -> Iterator[tuple[float, str]]:
    own, most_us = profile.collectives[profile.slowest], max(each.waiting_us or 0.0 for each in profile.collectives)
    text = f"For {duration(own.exposed_us)} only collectives run. Overlap them with other work, or send less."
    alone = " Import the other ranks' files with this one to see how much of that is waiting." * (
        own.waiting_us is None
    )
    yield own.exposed_us, text + alone
    name = name_of(profile, profile.main)
    yield (
        most_us,
        f"Other ranks wait up to {duration(most_us)} in collectives, and {name} waits least. Speed it up first.",
    )


def _transfers(kind: Kind) -> Iterator[tuple[float, str]]:
    ops, crossing = kind.work.ops, kind.work.to_host | kind.work.to_device
    took_us, size = (
        kind.median_of(each * crossing) for each in ((ops["end_ns"] - ops["start_ns"]) / 1000, ops["bytes"])
    )
    moved = f", for {size / 1e6:,.1f} MB" * (size >= 1e5)
    remedy = "Keep that data on the GPU, or fetch it ahead from pinned memory on another stream."
    yield took_us, f"Copies between the host and the GPU take {duration(took_us)}{moved}. {remedy}"


def _kernels(kind: Kind) -> Iterator[tuple[float, str]]:
    rows = [
        row for graphed in (False, True) for row in ranked_work(kind, "operator", graphed=graphed, kernels_only=True)
    ]
    if worst := max(rows, key=lambda row: row.time_us, default=None):
        share = worst.time_us / max(kind.time_us, 1e-9)
        text = f"The costliest work is {_named(worst)}: {duration(worst.time_us)}, or {min(share, 1):.0%} of the time."
        busy = not estimate(kind).helps and sum(row.time_us for row in rows) > kind.time_us / 2
        yield max(worst.time_us, busy * kind.busy_us), f"{text} Only faster kernels or less work shorten that."


def _named(row: Row) -> str:
    return f"`{row.name}`" + f" ({row.line})" * bool(row.line)
