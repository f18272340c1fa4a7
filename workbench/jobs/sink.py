"""Where a supervisor puts what its children emit: the store here, or the log of a Ray job."""

import abc
import logging
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from workbench.jobs.child import Received
from workbench.jobs.job import Job
from workbench.records.errors import WorkbenchError
from workbench.records.events import CaptureError, Event, Failure
from workbench.records.masking import masked_event
from workbench.records.run import Status


class Ending(NamedTuple):
    status: Status
    error: str | None = None


CANCELLED = Ending("cancelled", "It was stopped on request. What had been recorded is kept.")


class Sink(abc.ABC):
    failed = False  # whether a child has said why it cannot go on
    uncapturable = False

    def take(self, received: Received) -> None:
        """A damaged chunk raises, once the output and the chunks before it are taken."""
        from workbench.records.recording import decode, encode  # it loads NumPy, which a command's start-up spares

        if received.stdout or received.stderr:
            self._print(received.stdout, received.stderr)
        for chunk in received.chunks:
            event = decode(chunk)
            self.failed |= isinstance(event, Failure)
            self.uncapturable |= isinstance(event, CaptureError)
            edited = self._edit(event)
            self._add(chunk if edited is event else encode(edited))

    @abc.abstractmethod
    def announce(self, stage: str) -> None:
        """Says what a run that has not started is waiting for."""

    @abc.abstractmethod
    def start(self) -> bool:
        """False if the run was cancelled while it was queued."""

    @abc.abstractmethod
    def is_wanted(self) -> bool: ...

    @abc.abstractmethod
    def flush(self) -> None: ...

    @abc.abstractmethod
    def finish(self, ending: Ending) -> None: ...

    @abc.abstractmethod
    def _add(self, chunk: bytes) -> None: ...

    @abc.abstractmethod
    def _print(self, stdout: bytes, stderr: bytes) -> None: ...

    def _edit(self, event: Event) -> Event:
        """The store masks too. But a Ray worker has secrets of its own, and a rescued bundle passes no store."""
        return masked_event(event)


# Takes a job to its end by the given means, and stores how it ended. It does not raise.
Conduct = Callable[[Job, Callable[[Sink], Ending]], None]


def explained(supervise: Callable[[], Ending]) -> Ending:
    try:
        return supervise()
    except WorkbenchError as error:
        return Ending("failed", str(error))
    except Exception as error:
        logging.getLogger(__name__).exception("A run could not be supervised")
        return Ending("failed", f"The workbench itself failed: {error!r}.")


def rewritten(event: Event, fields: dict[type[Event], str], change: Callable[[str], str]) -> Event:
    """The same object, if the change leaves its text as it is."""
    if (field := fields.get(type(event))) and (text := change(getattr(event, field))) != getattr(event, field):
        return msgspec.structs.replace(event, **{field: text})
    return event


def rewritten_output(data: bytes, change: Callable[[str], str]) -> bytes:
    return change(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
