"""Each method's floor and error, from its readings of kernels of known length."""

from collections.abc import Sequence

import msgspec
import numpy as np

from workbench.analysis.timings import timing
from workbench.records.events import Samples
from workbench.records.recording import Recording
from workbench.records.summary import Timing

BELIEVED_WITHIN = 0.1


class Point(msgspec.Struct, frozen=True):
    spin_us: float
    timing: Timing
    error_us: float  # the reading less the spin. It includes the kernel's own start and end, of about 1 µs


class Calibrated(msgspec.Struct, frozen=True):
    mode: str  # eager: the kernel is launched directly. capture: it is replayed
    method: str
    floor_us: float | None  # the reading for a kernel that does nothing
    worst_error_us: float
    points: list[Point]


def calibration(recording: Recording) -> list[Calibrated]:
    series: dict[tuple[str, str], list[Point]] = {}
    for samples in recording.all(Samples):
        if samples.spin_us is not None and samples.part == "call" and samples.values_us:
            read = timing(samples)
            point = Point(samples.spin_us, read, read.median_us - samples.spin_us)
            series.setdefault((samples.mode, samples.method), []).append(point)
    return [
        Calibrated(
            mode,
            method,
            next((point.timing.median_us for point in points if point.spin_us == 0), None),
            float(np.abs([point.error_us for point in points]).max()),
            sorted(points, key=lambda point: point.spin_us),
        )
        for (mode, method), points in series.items()
    ]


def floors(recording: Recording) -> dict[tuple[str, str], float]:
    return {(row.mode, row.method): row.floor_us for row in calibration(recording) if row.floor_us is not None}


def excess(rows: Sequence[Calibrated], spin_us: float) -> dict[str, float]:
    """By method, how far it overstates a kernel that spins for so long, as a share of the kernel's true length.

    That length includes the kernel's own start and end, taken to be the lowest floor. Between the spins that were
    tried an error is interpolated, and beyond them it stays as it was.
    """
    own_us = min((row.floor_us for row in rows if row.floor_us), default=0.0)
    errors_us = {
        row.method: float(np.interp(spin_us, [p.spin_us for p in row.points], [p.error_us for p in row.points]))
        for row in rows
    }
    return {method: (error_us - own_us) / (spin_us + own_us or 1.0) for method, error_us in errors_us.items()}


def believable_from_us(rows: Sequence[Calibrated]) -> dict[str, float | None]:
    """By method, the shortest spin that was tried from which on it is right. None if it is not, at the longest."""
    found: dict[str, float | None] = dict.fromkeys(row.method for row in rows)
    for spin_us in sorted({point.spin_us for row in rows for point in row.points}):
        for method, share in excess(rows, spin_us).items():
            since_us = spin_us if found[method] is None else found[method]
            found[method] = since_us if abs(share) <= BELIEVED_WITHIN else None
    return found
