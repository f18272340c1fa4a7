"""Where a graph draws the random numbers that its prologue seeds."""

import re
from dataclasses import dataclass

import numpy as np

from workbench.analysis.accounting import Accounting, Indices, Role
from workbench.analysis.names import shorten
from workbench.analysis.words import place
from workbench.records.events import Graph, InstalledLines
from workbench.records.recording import Recording

# A kernel that draws takes torch's Philox state. Names are for profilers that drop a kernel's parameter types.
_DRAWS = re.compile(
    r"(?i)philox|dropout(?!\w*_backward)|distribution_|bernoulli|multinomial|randperm|rrelu|poisson|_rand(?:n|int)?_"
)
# Attention takes that state whether or not it drops anything, so it is the suspect only where there is no other.
_ATTENTION = re.compile(r"(?i)flash_fwd|fmha|attention|sdpa")
_TRAINS = re.compile(r"(?i)backward|_bwd|[dw]grad|bprop|masked_scale|multi_tensor_apply|adam|sgd|cutlassB")


@dataclass(frozen=True)
class Draws:
    kernels: list[tuple[str, str]]  # the short name and the place of each, once, with the user's own lines first
    site: int  # of the first
    needless_dropout: bool  # it is dropout, and the recording shows no backward pass and no optimiser


def random_draws(recording: Recording, accounting: Accounting, replays: Indices) -> Draws:
    """Of the graphs of these replays: by their nodes or, where those are not known, by what ran in them."""
    numbers = set(recording.calls["graph"][accounting.replays[replays]].tolist())
    work = [(node.name, node.site) for graph in recording.all(Graph) if graph.number in numbers for node in graph.nodes]
    if not work:
        ran = recording.ops[(accounting.op_role == Role.IN_GRAPH) & np.isin(accounting.op_replay, replays)]
        work = [(recording.names[name], site) for name, site in np.unique(ran[["name", "site"]]).tolist()]
    work = list(dict.fromkeys(work))
    attention = [each for each in work if _ATTENTION.search(each[0])]
    sure = [each for each in work if _DRAWS.search(each[0]) and not _ATTENTION.search(each[0])]
    drawing = sorted(sure or attention, key=lambda each: not each[1])
    places = (
        (shorten(name), place(recording, site) if site else _installed(recording, name)) for name, site in drawing
    )
    trains = any(_TRAINS.search(name) for name in recording.names)
    dropout = any("dropout" in name.lower() for name, _ in sure)
    return Draws(list(dict.fromkeys(places)), drawing[0][1] if drawing else 0, dropout and not trains)


def _installed(recording: Recording, symbol: str) -> str:
    """The line of a package that launched it, as for a stock model, which has none of the user's."""
    calls = recording.calls
    own = set(calls["correlation"][np.array([name == symbol for name in recording.names])[calls["kernel"]]].tolist())
    lines = (
        line for each in recording.all(InstalledLines) for line, ids in each.calls.items() if own.intersection(ids)
    )
    return next(lines, "")
