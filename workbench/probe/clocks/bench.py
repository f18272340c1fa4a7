"""Times some calls by one method, and emits the samples or the reason why there are none."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.analysis.timings import EAGER
from workbench.probe.clocks import cupti, do_bench, do_bench_cudagraph, event, event_gated, wall, wall_batch
from workbench.probe.clocks.cache import evictor
from workbench.probe.clocks.pace import Pace
from workbench.probe.clocks.sampling import Draw, Series, sample
from workbench.records.events import Event, Part, Samples, Untimed

_CLOCKS = {
    "event": event.clock,
    "event-gated": event_gated.clock,
    "wall": wall.clock,
    "wall-batch": wall_batch.clock,
    "do_bench": do_bench.clock,
    "do_bench_cudagraph": do_bench_cudagraph.clock,
}
_WHOLE = ("do_bench", "do_bench_cudagraph")  # they warm up and choose their own number of samples


@dataclass(frozen=True)
class Subject:
    mode: str
    call: Callable[[], object]
    part: Part = "call"


class Bench:
    """`tracer` is needed for the cupti method only."""

    def __init__(self, cache: str, budget_s: float, between_rounds: Callable[[], None], tracer: Any = None) -> None:
        self._evict, self._budget_s, self._between_rounds, self._tracer = (
            evictor(cache),
            budget_s,
            between_rounds,
            tracer,
        )

    def time(self, method: str, subjects: Sequence[Subject], spin_us: float | None = None) -> Iterator[Event]:
        """If a call raises, the samples so far come first, and then its error."""
        if method == "do_bench_cudagraph":
            reason = "it captures the eager step itself, so its time stands under eager."
            yield from (Untimed(s.mode, method, reason) for s in subjects if s.mode != EAGER and s.part == "call")
            subjects = [subject for subject in subjects if subject.mode == EAGER]
        series = [Series(subject.mode, subject.part, self._draw(method, subject.call)) for subject in subjects]
        pace = Pace()
        try:
            if method in _WHOLE:
                for one in series:
                    one.take()
                    self._between_rounds()
            else:
                sample(series, self._budget_s, pace.read, self._between_rounds)
        finally:
            for one in series:
                if one.values_us and not one.refusal:
                    values_us = [round(us, 4) for us in one.values_us]
                    yield Samples(one.mode, method, values_us, one.part, spin_us, pace.median_us)
                    if isinstance(one.draw, cupti.Clock) and spin_us is None:
                        yield from one.draw.details(one.mode, len(one.values_us))
                elif one.refusal and one.part == "call":
                    yield Untimed(one.mode, method, one.refusal)

    def _draw(self, method: str, call: Callable[[], object]) -> Draw:
        return cupti.Clock(call, self._evict, self._tracer) if method == "cupti" else _CLOCKS[method](call, self._evict)
