"""Finished runs, in any format but the bundle, which needs no analysis."""

from collections.abc import Sequence

from workbench.analysis.comparison import Comparison
from workbench.formats.exports.chrome import write_chrome
from workbench.formats.exports.flashinfer import write_flashinfer
from workbench.formats.exports.spreadsheet import write_csv
from workbench.records.errors import BadInput
from workbench.views.subject import Subject


def write_export(subjects: Sequence[Subject], kind: str, comparison: Comparison | None = None) -> bytes:
    for run in (subject.run for subject in subjects if not subject.run.finished):
        raise BadInput(f"Run {run.id} is still {run.status}. Export it when it has ended.")
    if kind == "html":
        from workbench.formats.exports.report import write_report  # Altair takes a second to import

        return write_report(subjects, comparison)
    if kind == "chrome":
        if len(subjects) > 1:
            raise BadInput("A Chrome trace holds one run. Export each by itself, or all of them as a bundle.")
        return write_chrome(subjects[0])
    return {"csv": write_csv, "flashinfer": write_flashinfer}[kind](subjects)
