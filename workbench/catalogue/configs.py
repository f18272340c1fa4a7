"""Configs as TOML files, and targets on the command line."""

import contextlib
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path

import tomli_w

from workbench.catalogue.experiments import Experiment, absolute, catalogue_experiment, find_experiment
from workbench.catalogue.folders import find_files, user_folder
from workbench.catalogue.programs import program_config
from workbench.catalogue.settings import check_keys, make_config, table
from workbench.catalogue.text import decode_text, read_bytes, suggestion
from workbench.files import make_private_folder, write_whole
from workbench.records.config import Config, ProgramConfig
from workbench.records.errors import BadInput, WorkbenchError

MAX_CONFIG_BYTES = 1 << 20
_NAME = re.compile(r"[^\W_][\w .+=-]{0,59}")


def resolve(target: str, overrides: Mapping[str, object]) -> Config:
    """The config of a catalogue name, a `.py` or a `.toml`, with some of its settings replaced."""
    if not target.lower().endswith(".toml"):
        experiment = _runnable(find_experiment(target))
        with _about(experiment.path):
            return make_config(experiment, overrides)
    if isinstance(config := _load(_path(target), overrides), ProgramConfig):
        raise BadInput(f"{target} names a plain program, and only an experiment will do here.")
    return config


def named_program(target: str) -> ProgramConfig | None:
    """If the target is a `.toml` that names a plain program."""
    if not target.lower().endswith(".toml"):
        return None
    data = read_bytes(path := _path(target), MAX_CONFIG_BYTES)
    with _about(path):
        return program_config(settings, path.parent) if "program" in (settings := _parse(data)) else None


def _path(target: str) -> Path:
    if os.path.lexists(path := absolute(target)):
        return path
    return find_files(".toml", "configs").get(target[:-5].removeprefix("configs/"), path)


def checked(config: Config) -> tuple[Experiment, Config]:
    """A config from anywhere, held against its experiment as the file is now."""
    experiment = _runnable(find_experiment(config.experiment))
    with _about(experiment.path):
        return experiment, make_config(experiment, dict(config))


def list_configs() -> list[str]:
    return list(find_files(".toml", "configs"))


def load_config(name: str) -> Config | ProgramConfig:
    paths = find_files(".toml", "configs")
    if name not in paths:
        raise BadInput(f"There is no saved config {name!r}. {suggestion(name, paths)}")
    return _load(paths[name], {})


def parse_config(data: bytes) -> Config | ProgramConfig:
    """An upload. It may name only the catalogue: a path would let a browser choose the code that runs."""
    with _about("The config"):
        if "program" in (settings := _parse(data)):
            return program_config(settings)
        return make_config(_runnable(catalogue_experiment(_experiment_in(settings))), settings)


def dump_config(config: Config | ProgramConfig) -> str:
    return tomli_w.dumps(config.to_toml())


def save_config(name: str, config: Config | ProgramConfig, *, overwrite: bool = False) -> Path:
    name = name.strip().removesuffix(".toml")
    if not _NAME.fullmatch(name):
        raise BadInput("A config's name is up to 60 letters, digits, spaces and . _ + = -, from a letter or digit on.")
    text = dump_config(checked(config)[1] if isinstance(config, Config) else program_config(dict(config), Path()))
    path = user_folder() / "configs" / f"{name}.toml"
    try:
        if not overwrite and name in list_configs():
            raise FileExistsError
        make_private_folder(path.parent)
        write_whole(path, text.encode(), overwrite=overwrite, private=True)  # a parameter may be a secret
    except OSError as error:
        if isinstance(error, FileExistsError) and name in list_configs():
            raise BadInput(f"There is already a config named {name!r}. Choose another name, or replace it.") from None
        raise WorkbenchError(f"{path} cannot be written: {error.strerror}.") from error
    return path


def _load(path: Path, overrides: Mapping[str, object]) -> Config | ProgramConfig:
    data = read_bytes(path, MAX_CONFIG_BYTES)
    with _about(path):
        if "program" in (settings := _parse(data)):
            return program_config(settings, path.parent)
        experiment = _runnable(find_experiment(_experiment_in(settings), path.parent))
        return make_config(experiment, _merge(settings, overrides))


def _merge(settings: Mapping[str, object], overrides: Mapping[str, object]) -> dict[str, object]:
    """Setting a parameter takes it out of the file's sweep."""
    params = table(overrides, "params")
    sweep = {name: values for name, values in table(settings, "sweep").items() if name not in params}
    tables = {"params": {**table(settings, "params"), **params}, "sweep": {**sweep, **table(overrides, "sweep")}}
    return {**settings, **overrides, **tables}


def _parse(data: bytes) -> dict[str, object]:
    if len(data) > MAX_CONFIG_BYTES:
        raise BadInput(f"it is larger than the limit of {MAX_CONFIG_BYTES >> 20} MB.")
    try:
        return tomllib.loads(decode_text(data))
    except (ValueError, RecursionError) as error:
        pasted = " It has a no-break space, as pasted text can: retype it." * ("\xa0" in decode_text(data))
        raise BadInput(f"it is not valid TOML: {error}.{pasted}") from None


def _experiment_in(settings: Mapping[str, object]) -> str:
    if "experiment" not in settings:
        for key in settings.keys() - Config.model_fields.keys() - ProgramConfig.model_fields.keys():
            raise BadInput(f"unknown key {key!r}. {suggestion(key, [*Config.model_fields, 'program'])}")
        if settings.keys() & ProgramConfig.model_fields.keys():
            raise BadInput('it names no program. Begin it with a line such as: program = "programs/two_workers"')
    check_keys(settings)
    if not isinstance(name := settings.get("experiment"), str):
        raise BadInput('it names no experiment. Begin it with a line such as: experiment = "kernels/softmax"')
    return name.strip()


def _runnable(experiment: Experiment) -> Experiment:
    if experiment.problem:
        raise BadInput(experiment.problem)
    return experiment


@contextlib.contextmanager
def _about(subject: Path | str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{subject}: {error}") from None
