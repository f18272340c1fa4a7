"""The named pass-or-fail rows of a run: ours, and the simpler defences that never decide the verdict."""

from workbench.analysis.accounting import Accounting
from workbench.analysis.agreement import MIN_STEPS, unreproducible
from workbench.analysis.findings.replay import Judgement
from workbench.analysis.findings.verification import is_compared, replayed_graphs
from workbench.records.events import Gate, Mismatch
from workbench.records.recording import Recording
from workbench.records.summary import Check, Finding

_GATES = {
    "torch-warning": ("PyTorch's own warnings", "Capture must neither raise nor warn."),
    "zero-output": ("Zero-output gate", "Zero the output and replay: something must be non-zero."),
    "fills-output": ("Replay fills the output", "Poison the whole output and replay: no poison may be left."),
    "poisoned-cell": ("Replay rewrites a poisoned cell", "Poison one cell and replay: it must be overwritten."),
    "new-inputs": ("New inputs give new outputs", "Change the inputs and replay: the output must change."),
}


def checks(recording: Recording, accounting: Accounting, judgement: Judgement, findings: list[Finding]) -> list[Check]:
    codes = {finding.code for finding in findings}
    captured = any(capture.ended and not capture.failed for capture in accounting.captures)
    replay = judgement.replay
    compared = replay is not None and replay.steps >= MIN_STEPS and not unreproducible(judgement.noise)

    def ours(name: str, ran: bool, failed: object, description: str) -> Check:
        return Check(name, False if failed else True if ran else None, True, description)

    rows = []
    if accounting.captures or len(accounting.replays):
        missing = codes & {"dropped-launch", "empty-graph"}
        rows.append(
            ours("Launch accounting", captured, missing, "Everything launched during capture must be in the graph.")
        )
    if verified := replayed_graphs(recording, accounting):
        agrees = "At chosen replays, outputs and state must equal those of the captured code, run eagerly."
        rows.append(
            ours("Replay equals eager", all(map(is_compared, verified.values())), recording.all(Mismatch), agrees)
        )
    if replay:
        steps = f"Replay must equal an eager twin, in outputs and state, over {replay.steps:,} steps."
        rows.append(ours("Replay equals eager on fresh inputs", compared, judgement.against_eager, steps))
        poisoned = compared and bool(recording.all(Gate))  # not where each call's outputs are new tensors
        poison = "Replay must overwrite every poisoned entry that eager does."
        rows.append(ours("Poisoned outputs, against eager", poisoned, "stale-output" in codes, poison))
    if judgement.reference:
        same = "The step must equal the workload's reference on fresh inputs."
        rows.append(ours("Step equals its reference", True, judgement.against_reference, same))
    if replay:
        passed = not any(mismatch.step == 0 for mismatch in judgement.against_eager)
        rows.append(Check("Fixed-input check", passed, False, "One replay must equal eager on the capture's inputs."))
    outcomes = {gate.name: gate.passed for gate in recording.all(Gate)}
    if outcomes:
        rows += [Check(name, outcomes.get(key), False, text) for key, (name, text) in _GATES.items()]  # type: ignore[call-overload]
    return rows
