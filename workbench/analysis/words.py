"""Small pieces of the sentences that findings are made of."""

from collections.abc import Sequence
from pathlib import PurePath

from workbench.records.events import Process
from workbench.records.recording import Recording


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def microseconds(value_us: float) -> str:
    return f"{value_us:,.{2 if abs(value_us) < 10 else 1 if abs(value_us) < 1000 else 0}f} µs"


def place(recording: Recording, site: int) -> str:
    where = recording.sites.get(site)
    return f"{PurePath(where.file).name}:{where.line}" if where else "an unknown line"


def listing(names: Sequence[str], most: int = 3) -> str:
    """Such as "a", "a and b", or "a, b, c and 2 more"."""
    *others, last = [*names[:most], f"{len(names) - most:,} more"] if len(names) > most else names
    return f"{', '.join(others)} and {last}" if others else last


def process_name(process: Process) -> str:
    if process.rank is not None:
        return f"rank {process.rank}"
    return f"process {process.number if process.pid is None else process.pid}"
