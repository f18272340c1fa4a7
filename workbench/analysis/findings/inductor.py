"""Findings from what torch.compile said of its own graphs."""

from collections import defaultdict
from collections.abc import Iterator

from workbench.analysis.accounting import Accounting
from workbench.analysis.catalogue import finding
from workbench.records.events import GraphsSkipped
from workbench.records.recording import Recording
from workbench.records.summary import Finding

_FIXES = {  # by a word of Inductor's reason
    "mutat": "Return the new value in place of changing an input. For a buffer that stays where it is, such as a "
    "cache, call torch._dynamo.mark_static_address on it.",
    "cpu": "Keep that tensor on the GPU, and make it before the compiled function.",
    "copy": "Make that tensor on the GPU, or copy it before the compiled function.",
    "multiple devices": "Compile the part on each GPU as a function of its own.",
    "dynamic": "Pad to fixed shapes, or compile with dynamic=False.",
}


def inductor_findings(recording: Recording, accounting: Accounting) -> Iterator[Finding]:
    """A warning only where the program got no graph at all. Others may skip a function on purpose, as a prefill."""
    processes = defaultdict(list)
    for each in recording.all(GraphsSkipped):
        processes[each.reason, each.site, each.partly].append(each.process)
    for (reason, site, partly), numbers in processes.items():
        what = "left an operator outside its CUDA graphs" if partly else "compiled a function without CUDA graphs"
        yield finding(
            recording,
            "graphs-skipped",
            f"Inductor {what}: {reason}.",
            site=site,
            fix=next((fix for word, fix in _FIXES.items() if word in reason.lower()), None),
            severity="note" if len(accounting.replays) else None,
            processes=numbers,
        )
