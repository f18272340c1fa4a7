"""What a run keeps beside its results: notes, config, source, environment and log."""

import shlex

import tomli_w

from workbench.views import words
from workbench.views.blocks import Block, Code, Fold, Section, Table, Text
from workbench.views.logs import users_part
from workbench.views.subject import Subject

_LOG_CHARACTERS = 20_000


def notes(subject: Subject) -> Section:
    return Section("notes", "", [Text(subject.run.notes, lead="Notes:")] if subject.run.notes else [])


def details(subject: Subject) -> Section:
    parts = {"Config": _config, "Source": source, "Environment": _environment, "Log": _log}
    return Section("details", "Details", [Fold(title, part(subject)) for title, part in parts.items()])


def source(subject: Subject) -> list[Block]:
    blocks: list[Block] = []
    for path, text in subject.recording.sources.items():
        blocks += [Text(f"{path}, as it was when it ran", faint=True), Code(text, words.language_of(path))]
    return blocks or [Text("This run kept no source.", faint=True)]


def _config(subject: Subject) -> list[Block]:
    run = subject.run
    if run.config:
        return [Code(tomli_w.dumps(run.config.to_toml()), "toml")]
    return [Code(shlex.join(run.command), "bash") if run.command else Text("This run has no config.", faint=True)]


def _environment(subject: Subject) -> list[Block]:
    environment = subject.run.environment
    known = {"GPU": environment.gpu, "Driver": environment.driver, **environment.versions}
    known["Measured"] = f"{words.measured_at(subject.run):%Y-%m-%d %H:%M:%S} UTC"
    return [Table(("", ""), [(name, value) for name, value in known.items() if value])]


def _log(subject: Subject) -> list[Block]:
    if not subject.log:
        return [Text("The process printed nothing.", faint=True)]
    shown = users_part(subject.log)
    cuts = ["The workbench's own frames are left out of the traceback."] * (shown != subject.log)
    cuts += [f"These are its last {_LOG_CHARACTERS:,} characters."] * (len(shown) > _LOG_CHARACTERS)
    return [Code(shown[-_LOG_CHARACTERS:]), *(Text(cut, faint=True) for cut in cuts)]
