"""The demos of a Lab: those that ship beside the recorded runs, and those in its store."""

import hashlib
import logging
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path

import msgspec

from workbench.catalogue import folders
from workbench.catalogue.experiments import absolute
from workbench.catalogue.text import decode_text, read_bytes, suggestion
from workbench.formats.demo import MAX_TOML_BYTES, dump_demo, parse_demo
from workbench.lab.access import Access, Part, writes
from workbench.lab.runs import Runs
from workbench.records.demo import Demo, Match
from workbench.records.errors import BadInput
from workbench.records.run import Run

_SHIPPED_SUFFIX = ".demo.toml"
_LOG = logging.getLogger(__name__)


class Demos(Part):
    """Each demo that it gives names its runs by their whole ids."""

    def __init__(self, access: Access, runs: Runs) -> None:
        super().__init__(access)
        self._store, self._runs = access.store, runs

    def all(self) -> dict[str, Demo]:
        """By id: the stored ones, newest first, and then the shipped ones."""
        found = {}
        for demo_id in (*self._store.demos.all(), *_shipped()):
            try:
                found[demo_id] = self.get(demo_id)
            except BadInput as error:
                _LOG.warning("A demo is left out. %s", error)
        return found

    def get(self, demo_id: str) -> Demo:
        if path := _shipped().get(demo_id):
            return _pinned(
                _read(path), lambda wanted: _find(wanted, self._runs.recorded(name=getattr(wanted, "experiment", None)))
            )
        if toml := self._store.demos.toml(demo_id):
            return parse_demo(toml, f"The demo {demo_id}")
        known = [*self._store.demos.all(), *_shipped()]
        raise BadInput(f"There is no demo {demo_id!r}. {suggestion(demo_id, known)}")

    def is_shipped(self, demo_id: str) -> bool:
        return demo_id in _shipped()

    @writes
    def save(self, demo: Demo) -> str:
        """Its id. Recorded runs that it shows are copied into the store, since a later version ships others."""
        demo = parse_demo(dump_demo(_pinned(demo, self._finished)))  # a struct made in Python has not been checked
        self._store.add([self._runs.bundled(run_id) for run_id in demo.run_ids if self._runs.is_recorded(run_id)])
        toml = dump_demo(demo)
        self._store.demos.add(demo_id := _id(demo.title, toml), toml, demo.run_ids)
        return demo_id

    def add(self, path: str | os.PathLike[str]) -> str:
        """Saves the demo in a TOML file."""
        return self.save(_read(absolute(os.fspath(path))))

    @writes
    def delete(self, demo_id: str) -> None:
        """Its runs stay."""
        if self.is_shipped(demo_id):
            raise BadInput(f"The demo {demo_id} ships with the workbench, and cannot be deleted.")
        self.get(demo_id)
        self._store.demos.delete(demo_id)

    def toml(self, demo_id: str) -> str:
        return dump_demo(self.get(demo_id))

    def among(self, demo: Demo, runs: Sequence[Run]) -> Demo:
        """With whole ids, which must be of these runs."""
        return _pinned(demo, lambda wanted: _find(wanted, runs))

    def shipped_as(self, demo: Demo) -> str | None:
        """The id of the shipped demo that this is, if any."""
        alike = (demo_id for demo_id, path in _shipped().items() if _read(path).title == demo.title)
        return next((demo_id for demo_id in alike if self.get(demo_id) == demo), None)

    def saved_at(self) -> dict[str, datetime]:
        """Of the stored ones, by id."""
        return self._store.demos.saved_at()

    def _finished(self, wanted: str | Match) -> str:
        if isinstance(wanted, Match):
            return _find(
                wanted, [*self._runs.find(name=wanted.experiment), *self._runs.recorded(name=wanted.experiment)]
            )
        if not (run := self._runs.get(wanted)).finished:
            raise BadInput(f"Run {run.id} is still {run.status}. A demo shows runs that have ended.")
        return run.id


def _shipped() -> dict[str, Path]:
    return {path.name.removesuffix(_SHIPPED_SUFFIX): path for path in sorted(folders.DEMOS.glob(f"*{_SHIPPED_SUFFIX}"))}


def _read(path: Path) -> Demo:
    data = read_bytes(path, MAX_TOML_BYTES)
    try:
        text = decode_text(data)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    return parse_demo(text, str(path))


def _pinned(demo: Demo, find: Callable[[str | Match], str]) -> Demo:
    steps = [
        msgspec.structs.replace(step, run=find(step.run), baseline=step.baseline and find(step.baseline))
        for step in demo.steps
    ]
    if any(step.baseline == "" for step in steps):
        raise BadInput("A step's baseline is empty. Give a run's id.")
    return msgspec.structs.replace(demo, steps=steps)


def _find(wanted: str | Match, runs: Iterable[Run]) -> str:
    for run in runs:
        if wanted.fits(run) if isinstance(wanted, Match) else run.id == wanted:
            return run.id
    raise BadInput(f"The demo needs a run that is not here: {msgspec.json.encode(wanted).decode()}.")


def _id(title: str, toml: str) -> str:
    """From its content, so that a demo has the same link in every store, and a second import adds nothing."""
    words = re.findall("[a-z0-9]+", unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode().lower())
    return f"{'-'.join(words)[:48].strip('-') or 'demo'}-{hashlib.sha256(toml.encode()).hexdigest()[:8]}"
