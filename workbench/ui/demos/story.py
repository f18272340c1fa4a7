"""The start page's lesson: a recorded dropped launch, why the clocks missed it, and its fix. Every figure is read."""

from collections.abc import Sequence

import streamlit as st

from workbench.analysis.timings import EAGER
from workbench.analysis.words import microseconds
from workbench.formats.rendering.markup import faint, pill, table, tag
from workbench.records.run import Run
from workbench.records.summary import Finding
from workbench.ui.shell import links
from workbench.ui.shell.blocks import show_blocks
from workbench.ui.shell.markup import show
from workbench.ui.shell.session import read, reported
from workbench.ui.timeline.chart import draw
from workbench.views import words
from workbench.views.blocks import Card
from workbench.views.verdict import where_and_fix

_LEAD = "kernels/attention_decode"
_CLOCKS = {"cupti": "CUPTI, the GPU's own trace", "event": "CUDA events", "wall": "the wall clock"}


def twins(recorded: Sequence[Run]) -> tuple[Run | None, Run | None]:
    """A run that dropped a launch, and the sound run of the same experiment that launches the most alike kernels."""
    broken = min((run for run in recorded if _drop(run)), key=lambda run: run.name != _LEAD, default=None)
    if broken is None:
        return None, None
    sound = [run for run in recorded if run.name == broken.name and run.summary.verdict == "sound"]
    return broken, max(sound, key=lambda run: _likeness(run, broken), default=None)


def _drop(run: Run) -> Finding | None:
    return next((finding for finding in run.summary.findings if finding.code == "dropped-launch"), None)


def _likeness(run: Run, other: Run) -> tuple[bool, int]:
    return bool(run.summary.timings), len(set(read(run.id)[0].names) & set(read(other.id)[0].names))


def show_story(recorded: Sequence[Run]) -> None:
    broken, fixed = twins(recorded)
    if broken is None or (finding := _drop(broken)) is None:
        return
    st.header("A graph can lose a kernel and say nothing", anchor=False)
    show(
        "A capture records its own stream, and those forked from it. A launch to any other stream is ",
        tag("b", "dropped"),
        ": it runs once, there and then (the red cross), and no replay repeats it (the dashed outline). "
        "Its old output stays in place, so the answer looks right. The replay does less, so ",
        tag("b", "every clock reports a speed-up"),
        ".",
    )
    left, right = st.container(key="story").columns((5, 4), gap="medium")  # style.css stacks them in a narrow window
    with left:
        _timeline(broken.id)
    with right:
        word, tone = words.outcome(broken)
        show_blocks([Card(tone, word, text=finding.message, body=where_and_fix(finding))], "story")
        show(faint(words.joined(broken.name, words.provenance(broken))))
    _clocks(broken, fixed)
    with st.container(horizontal=True):
        links.to_run(broken.id, "Open this run")
        if fixed:
            links.to_comparison([fixed.id, broken.id], "Compare it with the fixed graph")


@st.fragment
def _timeline(run_id: str) -> None:
    with reported():
        timeline = read(run_id)[1]
        draw(timeline, timeline.aligned(replays=1), "lesson")


def _clocks(broken: Run, fixed: Run | None) -> None:
    st.subheader("Every clock takes it for a speed-up", anchor=False)
    st.markdown("A clock times what ran. It cannot know what should have run, so less work reads as less time.")
    false, true = _replay_times(broken), _replay_times(fixed)
    rows = [
        (_CLOCKS.get(method, method), tag("b", microseconds(us)), microseconds(true[method]) if method in true else "–")
        for method, us in false.items()
    ]
    show(table(("One replay, by", pill("kernel dropped", "bad"), pill("whole graph", "good")), rows))
    if fooled := [check.name for check in broken.summary.checks if not check.ours and check.passed]:
        show(faint(f"These simpler checks pass the broken graph too: {'; '.join(fooled)}."))


def _replay_times(run: Run | None) -> dict[str, float]:
    return {timing.method: timing.median_us for timing in run.summary.timings if timing.mode != EAGER} if run else {}
