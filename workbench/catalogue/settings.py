"""Turning what someone wrote into a checked `Config`."""

import contextlib
import json
import math
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from pydantic import ValidationError

from workbench.catalogue.experiments import Experiment
from workbench.catalogue.params import Param
from workbench.catalogue.text import suggestion
from workbench.records.config import GRAPH_MODES, METHODS, Cache, Config, Value
from workbench.records.errors import BadInput

MAX_SWEEP_POINTS = 1000
_LISTED = re.compile(r'\s*"(?:[^"\\]|\\.)*"\s*(?=,|\Z)|[^,]+')
_BARE = re.compile(r'[^\s,"]+(?: +[^\s,"]+)*')
_METHOD = Param("each of methods", str, None, METHODS)
_SCALARS = (
    Param("graph", str, None, GRAPH_MODES),
    Param("cache", str, None, get_args(Cache)),
    Param("seed", int, None),
    Param("budget_s", float, None),
    Param("timeout_s", float, None),
)


def check_keys(settings: Mapping[str, object]) -> None:
    for key in settings:
        if key not in Config.model_fields:
            raise BadInput(f"unknown key {key!r}. {suggestion(key, Config.model_fields)}")


def make_config(experiment: Experiment, settings: Mapping[str, object]) -> Config:
    """Every value has its declared type, and every parameter that is not swept has a value."""
    check_keys(settings)
    fields: dict[str, Any] = {key.name: key.coerce(settings[key.name]) for key in _SCALARS if key.name in settings}
    fields.setdefault("graph", experiment.graph)
    if "methods" in settings:
        fields["methods"] = _distinct(_METHOD, settings["methods"])
    if "unsafe" in settings:
        fields["unsafe"] = _operators(settings["unsafe"])
    sweep = _sweep(experiment, table(settings, "sweep"))
    values = {param.name: param.default for param in experiment.params if param.default is not None}
    for name, value in table(settings, "params").items():
        param = _param(experiment, name)
        if value is not None:
            values[name] = param.coerce(value)
    for name in (param.name for param in experiment.params if param.required and param.name not in values | sweep):
        raise BadInput(f"nothing gives {name} a value. Give it one: --set {name}=N.")
    params = {name: value for name, value in values.items() if name not in sweep}
    try:
        return Config(experiment=experiment.name, params=params, sweep=sweep, **fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise BadInput(f"{first['loc'][0]} {first['msg'].removeprefix('Input ')}, not {first['input']}.") from None


def parse_sets(sets: Iterable[str]) -> dict[str, str]:
    pairs = {}
    for text in sets:
        name, equals, value = text.partition("=")
        if not equals:
            raise BadInput(f"A parameter is set as NAME=VALUE, such as rows=64, not as {text!r}.")
        pairs[name.strip()] = value
    return pairs


def split_values(text: str) -> list[str]:
    """Values with commas between. One that holds a comma, is empty, or has spaces round it, stands in double quotes."""
    return [_unquoted(value.strip()) for value in _LISTED.findall(text) if value.strip()]


def join_values(values: Iterable[Value]) -> str:
    texts = (str(value).lower() if isinstance(value, bool) else str(value) for value in values)
    return ", ".join(text if _BARE.fullmatch(text) else json.dumps(text, ensure_ascii=False) for text in texts)


def _unquoted(value: str) -> str:
    with contextlib.suppress(ValueError):
        return str(json.loads(value)) if value.startswith('"') else value
    return value


def table(settings: Mapping[str, object], key: str) -> Mapping[str, object]:
    value = settings.get(key, {})
    if not isinstance(value, Mapping):
        raise BadInput(f"{key} must be a table, headed [{key}], not {reprlib.repr(value)}.")
    return value


def _param(experiment: Experiment, name: str) -> Param:
    params = {param.name: param for param in experiment.params}
    if name in params:
        return params[name]
    if name in Config.model_fields:
        hint = "It is a setting of the run: give it as an option, or in a config above the first [table]."
    else:
        hint = suggestion(name, params)
    raise BadInput(f"{experiment.short_name} has no parameter {name!r}. {hint}")


def _sweep(experiment: Experiment, given: Mapping[str, object]) -> dict[str, list[Value]]:
    sweep = {name: _distinct(_param(experiment, name), values) for name, values in given.items()}
    for name, values in sweep.items():
        if not values:
            raise BadInput(f"the sweep over {name} has no values.")
    if (points := math.prod(map(len, sweep.values()))) > MAX_SWEEP_POINTS:
        raise BadInput(f"the sweep has {points:,} points, and the limit is {MAX_SWEEP_POINTS:,}.")
    return sweep


def _operators(given: object) -> list[Value]:
    names = _distinct(Param("each of unsafe", str, None), given)
    for name in names:
        if not re.fullmatch(r"\w+(\.|::)(\*|\w+(\.\w+)?)", str(name)):
            raise BadInput(f"unsafe lists operators by name, such as aten.sort, not {reprlib.repr(name)}.")
    return names


def _distinct(param: Param, given: object) -> list[Value]:
    if isinstance(given, str):
        given = split_values(given)
    return list(dict.fromkeys(map(param.coerce, given if isinstance(given, list | tuple | range) else [given])))
