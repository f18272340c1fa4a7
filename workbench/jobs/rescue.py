"""Saves a run that the store would not take as a bundle, on whichever disk has room."""

import contextlib
import dataclasses
import shlex
import tempfile
from pathlib import Path

import platformdirs

from workbench.files import make_private_folder, write_whole
from workbench.formats.bundle import BundledRun, write_bundle
from workbench.jobs.job import new_id
from workbench.records.errors import BadInput
from workbench.records.events import Environment, Failure
from workbench.records.recording import Recording, decode, encode
from workbench.records.run import Run
from workbench.store.rows import summarise


def rescue(run: Run, chunks: list[bytes], log: str, cause: str) -> Run:
    """The run as its follower is to see it: failed, with its verdict, and an error that says where it went."""
    if not chunks:
        return dataclasses.replace(run, status="failed", error=" ".join(filter(None, (run.error, cause))))
    chunks = [*chunks, encode(Failure(run.error))] if run.error else chunks
    run = _analysed(run, chunks)
    # Under a new id: the store may keep the start of this run under the old one, and an import would then add nothing.
    copy = dataclasses.replace(run, id=new_id())
    path = _save(f"workbench-{copy.id}.wbz", write_bundle([BundledRun(copy, chunks, log)]))
    fate = "The result could not be saved as a bundle either."
    if path:
        fate = f"The result is saved as a bundle. Store it with `workbench import {shlex.quote(str(path))}`."
    return dataclasses.replace(run, status="failed", error=" ".join(filter(None, (run.error, cause, fate))))


def _analysed(run: Run, chunks: list[bytes]) -> Run:
    try:
        recording = Recording(map(decode, chunks))
    except BadInput:
        return run
    run = dataclasses.replace(
        run, summary=summarise(recording), environment=recording.last(Environment) or Environment()
    )
    if failure := recording.last(Failure):
        status = "failed" if run.status == "done" else run.status
        return dataclasses.replace(run, status=status, error=failure.message, bad_input=failure.bad_input)
    return run


def _save(name: str, data: bytes) -> Path | None:
    for folder in (lambda: platformdirs.user_data_path("workbench") / "unstored", tempfile.gettempdir, Path.cwd):
        with contextlib.suppress(OSError):
            make_private_folder((path := Path(folder(), name)).parent)
            write_whole(path, data, overwrite=False, private=True)  # it holds source, and may lie in /tmp
            return path
    return None
