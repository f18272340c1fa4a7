"""Where the time of one call goes."""

from workbench.analysis.breakdown import CUPTI_PARTS, SHARES, Breakdown, ModeBreakdown, breakdown
from workbench.analysis.names import shorten
from workbench.analysis.words import count
from workbench.views import words
from workbench.views.blocks import Beside, Block, Cell, Chart, Fold, Section, Table, Text, count_cell, time_cell
from workbench.views.subject import Subject

_KERNELS_SHOWN = 10
_NEEDS = "Time a run with both `cupti` and `wall` to split its call into copies, launch, kernels and gaps."


def where_time_goes(subject: Subject) -> Section:
    summary = subject.run.summary
    parts = breakdown(subject.recording, summary) if summary.timings else Breakdown([])
    blocks: list[Block] = []
    if rows := _figures(parts):
        blocks.append(Chart(parts) if any(mode.shares_us for mode in parts.modes) else Text(_NEEDS, faint=True))
        modes = [mode for mode in reversed(parts.modes) if mode.kernels]
        kernels: list[Block] = [_kernels(mode) for mode in modes[:1]]
        kernels += [Fold(f"Kernels of the {words.mode_name(mode.mode)} call", [_kernels(mode)]) for mode in modes[1:]]
        blocks.append(Beside([[Table(["One call", *map(_heading, parts.modes)], rows)], kernels]))
    if parts.capture_us is not None:
        blocks.append(Text(_costs(parts, parts.capture_us)))
    return Section("breakdown", "Where the time goes", blocks)


def _heading(mode: ModeBreakdown) -> str:
    return words.mode_name(mode.mode) + " (untrusted)" * (not mode.trusted)


def _figures(parts: Breakdown) -> list[list[Cell]]:
    modes = parts.modes
    rows = [
        *(
            [Cell(name, help=meaning), *(time_cell(m.shares_us.get(name) or None) for m in modes)]
            for name, meaning in SHARES.items()
        ),
        *([Cell(f"CUPTI {name}"), *(time_cell(m.cupti_us.get(name)) for m in modes)] for name in CUPTI_PARTS.values()),
        [Cell("GB/s"), *(_rate(mode.gb_per_s) for mode in modes)],
        [Cell("TFLOP/s"), *(_rate(mode.tflop_per_s) for mode in modes)],
    ]
    return [row for row in rows if any(cell.text for cell in row[1:])]


def _rate(value: float | None) -> Cell:
    return Cell(f"{value:,.{0 if value >= 100 else 2}f}", number=value) if value else Cell()


def _kernels(mode: ModeBreakdown) -> Table:
    rows = [
        [
            Cell(shorten(kernel.name)),
            count_cell(kernel.per_call),
            time_cell(kernel.median_us),
            time_cell(kernel.total_us),
        ]
        for kernel in mode.kernels
    ]
    return Table((f"Kernel, {_heading(mode)}", "Launches", "Median", "In a call"), rows, _KERNELS_SHOWN)


def _costs(parts: Breakdown, capture_us: float) -> str:
    pool_mib, pays = (parts.pool_bytes or 0) / 2**20, parts.break_even_replays
    costs = f"Capture took {capture_us / 1000:,.1f} ms, and its pool holds {pool_mib:,.0f} MiB."
    return costs + (f" It has paid for itself after {count(pays, 'replay')}." if pays else "")
