"""Small pieces of the sentences that findings are made of."""

import itertools
from collections.abc import Sequence
from pathlib import PurePath

from workbench.records.events import Process
from workbench.records.recording import Recording


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def microseconds(value_us: float) -> str:
    return f"{value_us:,.{2 if abs(value_us) < 10 else 1 if abs(value_us) < 1000 else 0}f} µs"


def megabytes(size: int) -> str:
    return f"{size / 2**20:,.{0 if size >= 10 << 20 else 1}f} MiB"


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


def process_names(processes: Sequence[Process]) -> str:
    """Such as "rank 1", "ranks 0–3 and 6", or "processes 412 and 415"."""
    ranks = sorted({process.rank for process in processes if process.rank is not None})
    if len(processes) == 1 or len(ranks) not in (0, len(processes)):
        return listing([process_name(process) for process in processes], 8)
    if not ranks:
        return "processes " + listing([process_name(process).split()[1] for process in processes], 8)
    runs = [[rank for _, rank in run] for _, run in itertools.groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])]
    return "ranks " + listing([n for run in runs for n in ([f"{run[0]}–{run[-1]}"] if run[2:] else map(str, run))], 8)
