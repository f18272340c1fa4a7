"""Files in and out: traces, bundles, demos and the other exports."""

import os
from collections.abc import Iterable

from workbench.catalogue.experiments import absolute
from workbench.catalogue.params import Param
from workbench.formats.bundle import write_bundle
from workbench.formats.demo import demo_in, with_demo
from workbench.formats.exporting import write_export
from workbench.formats.exports.kinds import EXPORT_FORMATS
from workbench.formats.importing import File, is_bundle, read_files
from workbench.lab.access import Access, Part, writes
from workbench.lab.demos import Demos
from workbench.lab.merging import merge
from workbench.lab.runs import Runs
from workbench.records.errors import BadInput
from workbench.records.run import Run
from workbench.views.comparison import MOST_COMPARED


class Imported(list[Run]):
    def __init__(self, runs: Iterable[Run], remarks: dict[str, str], demo_id: str | None) -> None:
        super().__init__(runs)
        self.remarks = remarks  # by id, for each run that was already here
        self.demo_id = demo_id  # of the demo that the file held


class Exchange(Part):
    def __init__(self, access: Access, runs: Runs, demos: Demos) -> None:
        super().__init__(access)
        self._runs, self._demos = runs, demos

    @writes
    def import_file(self, source: bytes | str | os.PathLike[str], name: str = "upload") -> Imported:
        """A trace or a bundle, by its path or as bytes with a `name`. A run that is here already gains its text."""
        return self.import_files([File(source, name) if isinstance(source, bytes) else source])

    @writes
    def import_files(self, sources: Iterable[File | str | os.PathLike[str]], step: str = "") -> Imported:
        """All the traces among them and in their folders make one run. `step` names the range that is one step."""
        files = [
            each if isinstance(each, File) else File(absolute(os.fspath(each)), os.fspath(each)) for each in sources
        ]
        if not files:
            raise BadInput("Give at least one file to import.")
        items = list({item.run.id: item for item in read_files(files, step)}.values())
        demos = [found for file in files if is_bundle(file) and (found := demo_in(file.source))]
        if demos[1:]:
            raise BadInput("Several of these bundles hold a demo. Import them one at a time.")
        demo, store = self._demos.among(demos[0], [item.run for item in items]) if demos else None, self._access.store
        remarks, shipped = {}, demo and self._demos.shipped_as(demo)
        for arrived in (item.run for item in items if item.run.id in store.ids(item.run.id)):
            label, notes, remarks[arrived.id] = merge(stored := store.run(arrived.id), arrived)
            store.annotate(stored.id, label=label, notes=notes, seen={"label": stored.label, "notes": stored.notes})
        for run in (item.run for item in items if shipped and item.run.id not in remarks):
            if (known := self._runs.get(run.id)).label == run.label and known.notes == run.notes:
                remarks[run.id] = f"Run {run.id} and its demo ship with the workbench, so they were not stored again."
        store.add([item for item in items if item.run.id not in remarks])
        demo_id = shipped or (self._demos.save(demo) if demo else None)
        return Imported([self._runs.get(item.run.id) for item in items], remarks, demo_id)

    def export_format(self, name: str) -> str:
        return str(Param("the format", str, None, tuple(EXPORT_FORMATS)).coerce(name))

    def export(self, run_ids: Iterable[str], kind: str) -> bytes:
        kind, runs = self.export_format(kind), {run.id: run for run in map(self._runs.get, run_ids)}
        if not runs:
            raise BadInput("Choose at least one run to export.")
        if kind == "bundle":
            return write_bundle(map(self._runs.bundled, runs))
        compared = kind == "html" and 1 < len(runs) <= MOST_COMPARED
        comparison = self._runs.compare(list(runs)) if compared else None
        return write_export(list(map(self._runs.subject, runs.values())), kind, comparison)

    def export_demo(self, demo_id: str) -> bytes:
        demo = self._demos.get(demo_id)
        return with_demo(self.export(demo.run_ids, "bundle"), demo)
