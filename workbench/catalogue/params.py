"""A parameter of an experiment, and how a value that someone typed becomes a value of its type."""

import contextlib
import math
import reprlib
from dataclasses import dataclass

from workbench.records.config import Value
from workbench.records.errors import BadInput

_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_WANTED = {bool: "true or false", int: "a whole number (of 64 bits)", float: "a finite number", str: "text"}


@dataclass(frozen=True)
class Param:
    name: str
    type: type[Value]
    default: Value | None  # None: unless it is set, `build` uses its own
    choices: tuple[Value, ...] = ()
    required: bool = False  # it has no default anywhere

    def coerce(self, given: object) -> Value:
        if self.choices:
            value, wanted = self._choose(given), "one of " + ", ".join(map(str, self.choices))
        else:
            value, wanted = _convert(given, self.type), _WANTED[self.type]
        if value is None:
            raise BadInput(f"{self.name} must be {wanted}, not {reprlib.repr(given)}.")
        return value

    def _choose(self, given: object) -> Value | None:
        exact = [choice for choice in self.choices if _convert(given, type(choice)) == choice]
        loose = [choice for choice in self.choices if str(choice).casefold() == str(given).strip().casefold()]
        return next(iter(exact + loose), None)


def _convert(given: object, kind: type[Value]) -> Value | None:
    if not isinstance(given, Value):
        return None
    if kind is bool:
        return _TRUTHS.get(str(given).strip().lower())
    if isinstance(given, bool):
        return None
    if kind is str:
        return str(given) if is_unicode(str(given)) else None
    number = _number(given)
    if number is None or kind is float:
        return None if number is None else float(number)
    return int(number) if number == int(number) and -(2**63) <= number < 2**63 else None


def _number(given: int | float | str) -> int | float | None:
    if isinstance(given, str):
        with contextlib.suppress(ValueError):
            given = int(given, 0)
    try:
        if math.isfinite(float(given)):
            return float(given) if isinstance(given, str) else given
    except (ValueError, OverflowError):
        pass
    return None


def is_unicode(text: str) -> bool:
    """False for a command-line argument whose bytes were not UTF-8. JSON and the store cannot hold one."""
    return not any("\ud800" <= character <= "\udfff" for character in text)
