"""Where a reader is in a timeline, and the same as the query of a link."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

Window = tuple[float, float]  # in µs from each panel's origin
Kind = Literal["op", "call", "range", "missing"]

QUERY_KEYS = ("view", "replay", "from", "to", "pick", "find")
LONGEST_SEARCH = 200
_NARROWEST_US, _FURTHEST_US = 0.01, 1e12


class Pick(NamedTuple):
    """A row of one of the recording's tables. `missing` is the outline of the dropped operation in that row."""

    kind: Kind
    row: int

    def __str__(self) -> str:
        return f"{self.kind}-{self.row}"

    @classmethod
    def parse(cls, text: object) -> "Pick | None":
        found = re.fullmatch("(op|call|range|missing)-([0-9]{1,10})", str(text))
        return cls(cast(Kind, found[1]), int(found[2])) if found else None


@dataclass(frozen=True)
class Place:
    """The defaults are the typical replay, with the calls aligned."""

    whole: bool = False
    replay: int | None = None
    window_us: Window | None = None
    pick: Pick | None = None
    find: str = ""

    def query(self) -> dict[str, str]:
        low, high = (f"{edge_us:.3f}" for edge_us in self.window_us) if self.window_us else ("", "")
        values = "whole" * self.whole, self.replay, low, high, self.pick, self.find
        return {key: str(value) for key, value in zip(QUERY_KEYS, values, strict=True) if value}

    @classmethod
    def parse(cls, query: Mapping[str, str]) -> "Place":
        """A damaged part spoils the whole, since a window means nothing in another view."""
        view, replay, low, high, pick, find = (query.get(key, "") for key in QUERY_KEYS)
        number = int(replay) if re.fullmatch("[1-9][0-9]{0,9}", replay) else None
        place = cls(view == "whole", number, window(low, high), Pick.parse(pick), find[:LONGEST_SEARCH])
        read = (view, place.whole), (replay, place.replay), (low + high, place.window_us), (pick, place.pick)
        return cls() if any(text and not value for text, value in read) else place


def window(low: str | float, high: str | float) -> Window | None:
    """None unless these are the edges of a range that can be drawn."""
    try:
        low_us, high_us = float(low), float(high)
    except (TypeError, ValueError):
        return None
    drawable = math.isfinite(low_us + high_us) and -_FURTHEST_US < low_us < high_us < _FURTHEST_US
    return (low_us, max(high_us, low_us + _NARROWEST_US)) if drawable else None
