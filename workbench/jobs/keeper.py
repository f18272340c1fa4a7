"""Writes one live run to the store. If the store fails, the run goes on, and is stored later or saved as a bundle."""

import dataclasses
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from workbench.jobs.job import Job
from workbench.jobs.output import Log, echo
from workbench.jobs.sink import Ending, Sink, rewritten_output
from workbench.records.errors import StoreError, WorkbenchError
from workbench.records.masking import masked_run, masked_text
from workbench.records.secrets import hide, known

if TYPE_CHECKING:
    from workbench.store.runs import Store

_RETRY_S = 2.0
_GIVEN_UP = "The store had marked this run as ended, since it heard nothing from it for too long."


class Keeper(Sink):
    def __init__(self, job: Job, store: "Store") -> None:
        self.run = masked_run(job.run)  # as known here, for followers while the store cannot tell them
        self._id = job.run.id
        self._terminal = job.terminal
        self._store = store
        self._chunks: list[bytes] = []  # all of them: a store that has failed may not give back what it took
        self._log = Log()
        self._chunks_stored = self._log_stored = 0
        self._secrets: list[str] = []
        self._in_doubt = False
        self._withdrawn = False  # cancelled while it was queued; a Ray worker may have begun it all the same
        self._paused_until = {"read": 0.0, "write": 0.0}

    def announce(self, stage: str) -> None:
        self._attempt("write", lambda: self._store.append(self._id, stage=stage))

    def start(self) -> bool:
        self.run = dataclasses.replace(self.run, status="running")
        self._withdrawn = not self._attempt("write", lambda: self._store.start(self._id))
        return not self._withdrawn

    def is_wanted(self) -> bool:
        return self._attempt("read", lambda: self._store.is_wanted(self._id))

    def flush(self) -> None:
        self._attempt("write", self._write)

    def finish(self, ending: Ending) -> None:
        """It never raises: a follower would wait for ever on a run that is neither stored nor known here to be over."""
        ending = ending._replace(error=ending.error and masked_text(ending.error))
        ended = dataclasses.replace(self.run, status=ending.status, error=ending.error, finished_at=datetime.now(UTC))
        try:
            if cause := self._refusal(ending):
                from workbench.jobs.rescue import rescue

                self.run = rescue(ended, self._chunks, masked_text(self._log.text()), cause)
        except Exception as error:
            logging.getLogger(__name__).exception("Run %s could be neither stored nor saved", self._id)
            self.run = dataclasses.replace(ended, status="failed", error=f"The workbench itself failed: {error!r}.")
        self._chunks = []

    def _refusal(self, ending: Ending) -> str | None:
        """Stores the rest of the run and its end, or says why that could not be done."""
        try:
            self.flush()  # if this fails, what follows is one more try
            if self._write() and self._store.finish(self._id, *ending):
                return None
        except WorkbenchError as error:
            return str(error)
        return None if self._withdrawn or self._chunks_stored == len(self._chunks) else _GIVEN_UP

    def _add(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def _print(self, stdout: bytes, stderr: bytes) -> None:
        for data, descriptor in ((stdout, self._terminal.stdout), (stderr, self._terminal.stderr)):
            self._log.write(data)
            echo(descriptor, rewritten_output(data, hide))

    def _write(self) -> bool:
        if self._in_doubt:  # a commit may have gone through though its answer was lost
            self._chunks_stored = self._store.length(self._id)
        new = self._chunks[self._chunks_stored :]
        # An event can reveal, in a command line, a secret that the stored log already has.
        stale = self._log.written > self._log_stored or (self._log.written and known() != self._secrets)
        log, self._secrets = self._log.text() if stale else None, known()
        self._in_doubt = True
        live = self._store.append(self._id, new, log=log) if new or log else True
        self._in_doubt = False
        if live:
            self._chunks_stored, self._log_stored = len(self._chunks), self._log.written
        return live

    def _attempt(self, kind: str, use: Callable[[], bool]) -> bool:
        """True, too, if the store fails. A slow failure, as at a lock, is retried rarely: the child waits meanwhile."""
        started = time.monotonic()
        if started >= self._paused_until[kind]:
            try:
                return use()
            except StoreError:
                self._paused_until[kind] = started + _RETRY_S + 10 * (time.monotonic() - started)
        return True
