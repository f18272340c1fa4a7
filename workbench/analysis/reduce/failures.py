"""Why a capture failed, and whether the program handled that."""

from dataclasses import dataclass

import msgspec

from workbench.analysis.reduce import raw
from workbench.analysis.reduce.raw import Action
from workbench.analysis.reduce.stacks import Frame, Stacks
from workbench.records.events import CaptureError, Emit, Readback

_ERRORS = {  # by CUresult
    900: "operation not permitted when stream is capturing",
    901: "operation failed due to a previous error during capture",
    902: "operation would result in a merge of separate capture sequences",
    903: "capture was not ended in the same stream as it began",
    904: "capturing stream has unjoined work",
    905: "dependency created on uncaptured work in another stream",
    906: "operation would make the legacy stream depend on a capturing blocking stream",
    907: "operation not permitted on an event last recorded in a capturing stream",
    908: "attempt to terminate a thread-local capture sequence from another thread",
}
_Code = tuple[str, str, int]


class Raised(msgspec.Struct, frozen=True):
    message: str
    stack: list[Frame]
    causes: list[str] = []


@dataclass
class Attempt:
    number: int
    begin: raw.Call
    refused: raw.Call | None = None  # the first call that failed
    refused_site: int = 0
    destroyed: tuple[raw.Call, raw.Call | None] | None = None  # an old graph before that, and what had made it


class Failures:
    """In a watched program an error is held back, until it is known whether the program went on."""

    def __init__(self, emit: Emit, stacks: Stacks, *, watched: bool) -> None:
        self._emit, self._stacks, self._watched = emit, stacks, watched
        self._waits: dict[int, tuple[str, set[_Code]]] = {}  # by site: eager read-backs, and who was calling
        self._copies: dict[int, raw.Call] = {}  # each thread's last call, if it was a copy
        self._held: list[tuple[CaptureError, int, bool]] = []  # with the launches before it, and whether Python raised
        self._fatal: set[str] = set()
        self._launches = 0
        self.count = self.process = 0

    def hear(self, call: raw.Call) -> None:
        self._launches += call.action <= Action.GRAPH_LAUNCH and not call.result
        if call.action == Action.SYNC and not call.result:
            reading = self._reading(call)
            if (site := self._stacks.site(reading)) and site not in self._waits:
                self._waits[site] = self._stacks.text(reading.function), set(self._callers(reading))
        if call.action == Action.COPY:
            self._copies[call.thread] = call
        elif call.action != Action.ORDER:
            self._copies.pop(call.thread, None)

    def observe(self, attempt: Attempt, call: raw.Call, old_graph: raw.Call | None) -> None:
        if attempt.refused:
            return
        if call.action in (Action.DESTROY_EXEC, Action.DESTROY_GRAPH) and (old_graph or call.result):
            attempt.destroyed = attempt.destroyed or (call, old_graph)
        if call.result and call.action != Action.END_CAPTURE:
            attempt.refused = self._reading(call) if call.action == Action.SYNC else call
            # Python's line comes first, since eager calls show the same wait at that one.
            own = self._stacks.site(attempt.refused) or self._stacks.extension_site(call)
            attempt.refused_site = own or self._stacks.any_site(attempt.refused)
            function = self._stacks.text(attempt.refused.function)
            if call.action == Action.SYNC or (call.action == Action.COPY and "Async" not in function):
                self._emit(Readback(attempt.refused_site, function, attempt.number))
            self._recall_waits(attempt, self._callers(attempt.refused))

    def fail(self, attempt: Attempt, raised: Raised | None, result: int) -> None:
        site, first = attempt.refused_site, attempt.refused.result if attempt.refused else result
        message = _ERRORS.get(first, f"CUDA error {first}")
        if raised:
            message, site = raised.message, site or self._stacks.site_of(raised.stack)
            if "between CPU and CUDA" in message:  # torch refuses this copy before the driver hears of it
                self._emit(Readback(site, "a Memcpy that torch refused", attempt.number))
            self._recall_waits(attempt, [frame.code for frame in self._stacks.owned(raised.stack)])
        error = CaptureError(
            message, site or self._stacks.any_site(attempt.begin), attempt.number, process=self.process
        )
        # 901 says only that something earlier has spoilt the capture.
        if attempt.destroyed and (attempt.destroyed[0] is attempt.refused or first == 901):
            destroying, made = attempt.destroyed
            old = self._stacks.any_site(made) if made else 0
            error = msgspec.structs.replace(error, site=self._stacks.any_site(destroying), destroyed=old)
        self.count += 1
        if self._watched:
            self._held.append((error, self._launches, bool(attempt.begin.python)))
        else:
            self._emit(error)

    def note_fatal(self, raised: Raised) -> None:
        """It has ended a thread."""
        self._fatal |= {raised.message, *raised.causes}

    def close(self, status: int | None, uncaught: Raised | None) -> None:
        """`status` is the process's exit status, and None if it was killed."""
        fatal = {uncaught.message, *uncaught.causes} if uncaught else set()
        for error, launches, was_raised in self._held:
            went_on = self._launches > launches and error.message not in fatal
            # Native code that ignores the error exits with 0 too.
            handled = (went_on or (status == 0 and was_raised)) and not self._ended_a_thread(error)
            self._emit(msgspec.structs.replace(error, handled=handled))
        self._held = []

    def _ended_a_thread(self, error: CaptureError) -> bool:
        return any(error.message in message for message in self._fatal)

    def _reading(self, wait: raw.Call) -> raw.Call:
        """Torch reads back by a copy and then a wait."""
        copy = self._copies.get(wait.thread)
        return copy if copy and copy.python == wait.python and copy.correlation == wait.correlation - 1 else wait

    def _callers(self, call: raw.Call) -> list[_Code]:
        return [frame.code for frame in self._stacks.owned(self._stacks.frames(call))]

    def _recall_waits(self, attempt: Attempt, stack: list[_Code]) -> None:
        """Capture stops at the first read-back. Warm-up showed the others of the function that was being captured."""
        running = self._callers(attempt.begin)
        if entered := [code for code in stack if code not in running]:
            for site, (function, callers) in self._waits.items():
                if entered[-1] in callers:
                    self._emit(Readback(site, function, attempt.number))
