"""The stretches of a process in which every launch has its GPU record."""

from workbench.analysis.reduce import raw
from workbench.records.events import Emit, Window


class Windows:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._is_open = False
        self._since_ns: int | None = None
        self._profiled_ns: int | None = None
        self.profiled: list[tuple[int, int]] = []  # stretches that the program's own profiler had
        self.process = 0

    def take(self, record: raw.Window | raw.Profiler) -> None:
        if isinstance(record, raw.Window):
            self._is_open = bool(record.is_open)
        elif record.is_running:
            self._profiled_ns = record.time_ns
        elif self._profiled_ns is not None:
            self.profiled.append((self._profiled_ns, record.time_ns))
            self._profiled_ns = None
        if self._is_open and self._profiled_ns is None:
            self._since_ns = self._since_ns or record.time_ns
        else:
            self._end(record.time_ns, is_cut=True)

    def close(self, time_ns: int) -> None:
        self._end(time_ns, is_cut=False)
        self._is_open = False
        self.take(raw.Profiler(False, time_ns))

    def _end(self, time_ns: int, *, is_cut: bool) -> None:
        if self._since_ns:
            self._emit(Window(self._since_ns, max(self._since_ns, time_ns), self.process, is_cut))
        self._since_ns = None
