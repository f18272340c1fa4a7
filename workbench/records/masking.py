"""Takes secrets out of a run, an event or a log. The store passes all that it is given through here.

Every text of every event is covered, so a new event needs nothing more. A field named `command` is read as a command
line. A secret found there, or in a config, is remembered, and so is masked in what the program prints as well.
"""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any, Literal, TypeVar, get_origin

import msgspec

from workbench.records import secrets
from workbench.records.config import Config
from workbench.records.events import Event, Rows
from workbench.records.run import Run
from workbench.records.secrets import MASK, hide, is_secret, is_switch

_E = TypeVar("_E", bound=Event)
_NAME = r"(?<![\w-])(?P<name>[\w-]{1,80})"
_SHELL_WORD = r"""(?P<value>'[^']*'|"[^"]*"|[^\s;&|'"]+)"""
_IN_A_SHELL_LINE = re.compile(rf"{_NAME}={_SHELL_WORD}"), re.compile(rf"(?<!\S)(?P<name>--?[\w-]+) +(?!-){_SHELL_WORD}")
# In source and output only what reads as a credential is taken: `token = next(stream)` is code.
_CREDENTIAL = r"(?P<value>[\w+/][\w.+/=~!@#$%^*-]{7,})"
_IN_TEXT = (
    re.compile(rf"""{_NAME}['"]?\]?(?:: ?str)? ?[=:] ?['"]{_CREDENTIAL}(?=['"])"""),
    re.compile(rf"(?<![\w-])(?P<name>[A-Z][A-Z0-9_]+|--[\w-]+)(?:=|: | (?=\S*\d)){_CREDENTIAL}(?![^\s'\",;])"),
    re.compile(rf"(?i)(?P<name>authorization)['\"]?: ?['\"]?(?:bearer|basic) {_CREDENTIAL}"),
)
_URL_PASSWORD = re.compile(r"(://[^:/\s@]*:)[^\s/@{}]+@")
_WORTH_A_LOOK = re.compile(r"token|key|pass|secret|pwd|credential|authorization|_pat\b|://")  # in lower case
_SETTINGS = ("mode", "method", "graph")  # fields that hold our own words, which a weak password may equal


def masked_text(text: str, known: list[str] | None = None) -> str:
    """Without the known secrets, and without what stands after a secret's name."""
    text = hide(text, known)
    if _WORTH_A_LOOK.search(text.lower()):
        for pattern in _IN_TEXT:
            text = pattern.sub(_without_value, text)
        text = _URL_PASSWORD.sub(rf"\1{MASK}@", text)
    return text


def masked_command(command: Sequence[str]) -> list[str]:
    """Also within one argument, as `sh -c` takes a whole line."""
    result = []
    for before, argument in zip(["", *command], command, strict=False):
        name, equals, value = argument.partition("=")
        option = re.fullmatch(r"--?[\w-]+", before) and not is_switch(before)
        if option and not argument.startswith("--") and is_secret(before, argument):
            argument = _taken(argument)
        elif equals and re.fullmatch(r"[\w.+-]+", name) and is_secret(name, value) and not re.fullmatch("-l?c", before):
            argument = f"{name}={_taken(value)}"
        else:
            for pattern in _IN_A_SHELL_LINE:
                argument = pattern.sub(functools.partial(_without_value, remember=True), argument)
        result.append(argument)
    known = secrets.known()
    return [masked_text(argument, known) for argument in result]


def masked_run(run: Run) -> Run:
    config, command = run.config and _masked_config(run.config), tuple(masked_command(run.command))
    error = run.error and masked_text(run.error)
    return dataclasses.replace(run, config=config, command=command, name=masked_text(run.name), error=error)


def masked_event(event: _E) -> _E:
    """The same object, if it holds no secret."""
    known = secrets.known()
    if isinstance(event, Rows):  # its names can be many, and nearly never hold one
        joined = "\n".join(event.names)
        if masked_text(joined, known) == joined:
            return event
    result: _E = _masked(event, known)
    return event if result == event else result


def masked_parameters(config: Config) -> list[str]:
    """Those whose values must be given again before the config can run."""
    values = [*config.params.items(), *((name, value) for name, each in config.sweep.items() for value in each)]
    return list(dict.fromkeys(name for name, value in values if _has_mask(name, value)))


def _has_mask(name: str, value: object) -> bool:
    return (value == MASK and secrets.is_secret_name(name)) or f":{MASK}@" in str(value)


def _masked_config(config: Config) -> Config:
    def masked(name: str, value: Any) -> Any:
        if is_secret(name, value):
            return _taken(str(value))
        return _URL_PASSWORD.sub(rf"\1{MASK}@", value) if isinstance(value, str) else value

    params = {name: masked(name, value) for name, value in config.params.items()}
    sweep = {name: [masked(name, value) for value in values] for name, values in config.sweep.items()}
    return config.model_copy(update={"params": params, "sweep": sweep})


def _masked(value: Any, known: list[str]) -> Any:
    if isinstance(value, str):
        return masked_text(value, known)
    if isinstance(value, msgspec.Struct):
        fields = {name: _masked_field(name, getattr(value, name), known) for name in _open_fields(type(value))}
        return msgspec.structs.replace(value, **fields)
    if isinstance(value, dict):
        return {key: _masked(item, known) for key, item in value.items()}
    if type(value) in (list, tuple) and value and not isinstance(value[0], int | float):
        return type(value)(_masked(item, known) for item in value)
    return value


def _masked_field(name: str, value: Any, known: list[str]) -> Any:
    if name != "command" or not value:
        return _masked(value, known)
    return masked_command(["-c", value])[1] if isinstance(value, str) else type(value)(masked_command(value))


@functools.cache
def _open_fields(kind: type[msgspec.Struct]) -> list[str]:
    fields = msgspec.structs.fields(kind)
    return [each.name for each in fields if get_origin(each.type) is not Literal and each.name not in _SETTINGS]


def _taken(secret: str) -> str:
    secrets.remember(secret)
    return MASK


def _without_value(match: re.Match[str], *, remember: bool = False) -> str:
    name, value = match["name"], match["value"].strip("'\"")
    if not is_secret(name, value) or (name.startswith("-") and is_switch(name) and "=" not in match[0]):
        return match[0]
    return match[0][: match.start("value") - match.start()] + (_taken(value) if remember else MASK)
