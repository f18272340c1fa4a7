"""The timeline, and the counts of what it holds."""

from workbench.analysis.words import count
from workbench.views.blocks import Block, Section, Text, TimelineOf
from workbench.views.subject import Subject

_UNTRACED = "There is no timeline, since no GPU work was traced. Capture a graph, or time with `cupti`, to get one."


def timeline(subject: Subject) -> Section:
    run, recording = subject.run, subject.recording
    if not (len(recording.ops) or len(recording.calls) or len(recording.ranges)):
        expected = run.status == "done" and run.config and run.config.needs_gpu and run.config.methods
        return Section("timeline", "", [Text(_UNTRACED, faint=True)] if expected else [])
    launches = run.summary.launches
    counts = (
        (launches.replays, "graph launch", "graph launches"),
        (launches.in_graph, "operation inside graphs", "operations inside graphs"),
        (launches.prologue, "prologue kernel", "prologue kernels"),
        (launches.dropped, "dropped launch", "dropped launches"),
    )
    text = ", ".join(f"{many} not known" if n is None else count(n, one, many) for n, one, many in counts)
    blocks: list[Block] = [Text(f"{text}.", lead="Traced:")] if launches.replays or launches.dropped else []
    return Section("timeline", "Timeline", [*blocks, TimelineOf(run.id, recording)])
