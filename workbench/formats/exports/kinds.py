"""The formats that runs can be exported in, and what each gives away."""

from dataclasses import dataclass

from workbench.records.errors import BadInput


@dataclass(frozen=True)
class ExportFormat:
    title: str
    suffix: str
    mime: str
    use: str
    holds: str


EXPORT_FORMATS = {
    "html": ExportFormat(
        "HTML report",
        ".html",
        "text/html",
        "One page that needs no network, to attach to a bug.",
        "the verdict, findings, charts and config, your source code with its paths, your notes, and the end of the log",
    ),
    "bundle": ExportFormat(
        "Bundle",
        ".wbz",
        "application/zip",
        "The whole run, for another workbench to import.",
        "all the evidence: your source code with its paths, the config or command line, your notes, and the log",
    ),
    "chrome": ExportFormat(
        "Chrome trace",
        ".json",
        "application/json",
        "The timeline with its findings marked, for Perfetto.",
        "kernel and range names, the findings, and your files' paths and line numbers, but no source code",
    ),
    "csv": ExportFormat(
        "CSV",
        ".csv",
        "text/csv",
        "A row for each run, finding, time and GPU operation.",
        "parameters, kernel names, findings, and your files' paths and line numbers, but no source code",
    ),
    "flashinfer": ExportFormat(
        "flashinfer-bench trace",
        ".jsonl",
        "application/jsonl",
        "A line for each run, to add to a trace set.",
        "the workload, the verdict, findings with their paths, and the end of the log, which can quote source code",
    ),
}


def format_by_suffix(path: str, option: str) -> str:
    for kind, known in EXPORT_FORMATS.items():
        if path.lower().endswith(known.suffix):
            return kind
    raise BadInput(f"Give {option}: one of {', '.join(EXPORT_FORMATS)}.")
