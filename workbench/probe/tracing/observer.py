"""What the replay check asks of a tracer. This base sees nothing, and serves steps on the CPU."""

import contextlib
from collections.abc import Callable, Iterable, Iterator

from workbench.probe.sites import Sites
from workbench.probe.tracing.listening import Call
from workbench.records.events import Emit
from workbench.records.tables import RangeKind


class Observer:
    def __init__(self, emit: Emit, sites: Sites) -> None:
        self.emit, self.sites = emit, sites

    @property
    def capture_errors(self) -> int:
        return 0

    @contextlib.contextmanager
    def span(self, kind: RangeKind, name: str) -> Iterator[None]:
        """Puts the block on the timeline."""
        yield

    @contextlib.contextmanager
    def listening(self, listener: Callable[[Call], None]) -> Iterator[None]:
        """Shows the listener each driver call of the block, as it returns."""
        yield

    @contextlib.contextmanager
    def one_step(self, memory: Callable[[], Iterable[int]]) -> Iterator[None]:
        """All that this thread launches in the block belongs in the graph, and so does all that touches `memory`."""
        yield

    def unseen(self) -> contextlib.AbstractContextManager[None]:
        """Nothing in the block is recorded, not even a capture."""
        return contextlib.nullcontext()

    def flush(self) -> None:
        """Waits for the GPU, and emits all that has happened."""

    def finish(self) -> None:
        """Ends the timeline. Listeners and timing still work."""
