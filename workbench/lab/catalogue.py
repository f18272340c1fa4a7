"""Experiments and configs, which are read and never run here."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from workbench.catalogue import configs, experiments, programs, templates
from workbench.catalogue.experiments import Experiment
from workbench.catalogue.settings import parse_sets
from workbench.lab.access import Access, Part, writes
from workbench.records.config import Config, ProgramConfig
from workbench.records.errors import BadInput


class Catalogue(Part):
    def __init__(self, access: Access, catalogue_only: bool) -> None:
        super().__init__(access)
        self._catalogue_only = catalogue_only

    def experiments(self) -> list[Experiment]:
        return [each for each in self.entries() if not each.is_program]

    def programs(self) -> list[Experiment]:
        return [each for each in self.entries() if each.is_program]

    def entries(self) -> list[Experiment]:
        """Experiments and plain programs."""
        return experiments.list_entries()

    def experiment(self, name: str) -> Experiment:
        return experiments.catalogue_experiment(name)

    def has(self, name: str) -> bool:
        return name in experiments.catalogue_paths()

    def check_offered(self, name: str) -> None:
        if self._catalogue_only and not self.has(name):
            raise BadInput(f"{name} is not in the catalogue. Run it from a terminal, with `workbench run`.")

    @writes
    def new_experiment(self, name: str, template: str = "step") -> Experiment:
        """A copy, in the user's folder, of a template or of an experiment of the catalogue."""
        return templates.create_experiment(name, template)

    def resolve(
        self,
        target: str | os.PathLike[str],
        *,
        sets: Iterable[str] | Mapping[str, object] = (),
        params: Mapping[str, object] | None = None,
        **settings: object,
    ) -> Config:
        """The checked config of a catalogue name, a `.py` or a `.toml`.

        `sets` holds `NAME=VALUE` texts. `settings` are a config's other keys, such as `graph`; None changes nothing.
        """
        self.check_offered(os.fspath(target))
        values = {**(params or {}), **(sets if isinstance(sets, Mapping) else parse_sets(sets))}
        overrides = {key: value for key, value in settings.items() if value is not None}
        return configs.resolve(os.fspath(target), overrides | {"params": values})

    def resolve_program(self, name: str, arguments: str | Sequence[str] = (), *, verify: bool = False) -> ProgramConfig:
        """For a program of the catalogue. One text of arguments is split as a shell would split it."""
        return programs.program_config({"program": name, "arguments": arguments, "verify": verify})

    def named_program(self, target: str | os.PathLike[str]) -> ProgramConfig | None:
        """If the target is a `.toml` that names a plain program."""
        self.check_offered(os.fspath(target))
        return configs.named_program(os.fspath(target))

    def configs(self) -> list[str]:
        return configs.list_configs()

    def load_config(self, name: str) -> Config | ProgramConfig:
        return configs.load_config(name)

    @writes
    def save_config(self, name: str, config: Config | ProgramConfig, *, overwrite: bool = False) -> Path:
        self.check_offered(config.experiment if isinstance(config, Config) else config.program)
        return configs.save_config(name, config, overwrite=overwrite)

    def parse_config(self, data: bytes) -> Config | ProgramConfig:
        return configs.parse_config(data)

    def dump_config(self, config: Config | ProgramConfig) -> str:
        return configs.dump_config(config)
