"""Plain programs in the catalogue's folders, and the configs that name one."""

import reprlib
import shlex
from collections.abc import Mapping
from pathlib import Path

from workbench.catalogue.experiments import Experiment, catalogue_experiment, find_experiment, parse_source
from workbench.catalogue.params import Param, is_unicode
from workbench.catalogue.text import suggestion
from workbench.records.config import ProgramConfig
from workbench.records.errors import BadInput


def find_program(name: str, folder: Path | None = None) -> Experiment:
    """By catalogue name or, given the `folder` that it starts from, by path. Any Python file can be watched."""
    found = catalogue_experiment(name) if folder is None else find_experiment(name, folder)
    if found.path.suffix.lower() != ".py":
        raise BadInput(f"{found.name} is not a Python program.")
    parse_source(found.path)
    return found


def program_config(settings: Mapping[str, object], folder: Path | None = None) -> ProgramConfig:
    for key in settings.keys() - ProgramConfig.model_fields.keys():
        raise BadInput(f"a program's config has no key {key!r}. {suggestion(key, ProgramConfig.model_fields)}")
    if not isinstance(name := settings["program"], str):
        raise BadInput(f'program must be a name, such as "programs/two_workers", not {reprlib.repr(name)}.')
    return ProgramConfig(
        program=find_program(name.strip(), folder).name,
        arguments=_arguments(settings.get("arguments", ())),
        verify=bool(Param("verify", bool, False).coerce(settings.get("verify", False))),
    )


def _arguments(given: object) -> tuple[str, ...]:
    """One text is split as a shell would split it. No shell sees it, so nothing in it is expanded or run."""
    if isinstance(given, str):
        try:
            given = shlex.split(given)
        except ValueError as error:
            raise BadInput(f"The arguments cannot be split into words: {str(error).lower()}.") from None
    if not isinstance(given, list | tuple) or any(type(each) not in (str, int, float) for each in given):
        raise BadInput(f'arguments must be a list of texts, such as ["--steps", "20"], not {reprlib.repr(given)}.')
    arguments = tuple(map(str, given))
    if any("\0" in each or not is_unicode(each) for each in arguments):
        raise BadInput("An argument holds a character that no command line can.")
    return arguments
