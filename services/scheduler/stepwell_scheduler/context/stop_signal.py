"""Stops a run, whatever its code catches."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass

from stepwell.v1.run_state_pb2 import Release
from stepwell_scheduler.concurrency.blocking import shared_future

WRITE_GRACE_SECONDS = 30.0
"""How long a run that stops itself waits for the writes that are under way."""

_DONE = shared_future()
_DONE.set_result(None)


class Stopped(BaseException):
    """Raised in a graph's model and tool calls once its run has stopped. Catching it does not continue the run."""


@dataclass(frozen=True, slots=True)
class Stop:
    """Says how a run ends on this scheduler."""

    release: Release | None
    """It is None if the lease is lost, and with it the right to say anything."""
    grace: float = WRITE_GRACE_SECONDS
    """How long to wait for the write calls that are under way, before they count as unknown."""


LEASE_LOST = Stop(None, 0)


class StopSignal:
    """Tells every part of a run that it must stop. Thread-safe.

    It goes through up to four stages. While the run drains, its graph stops at the next checkpoint. Once the signal
    is set, no call starts. Once it is sealed, no checkpoint is written either. At last the graph is cancelled.
    """

    def __init__(self) -> None:
        self.reason: Stop | None = None
        self.is_draining = False
        self.is_sealed = False
        self.when_draining = shared_future()
        self.when_set = shared_future()
        self.when_cancelled = shared_future()
        self.finished_tasks = set[str]()
        """Whatever still runs in the name of one of these is background work, which a stop leaves alone."""
        self.halted_tasks = set[str]()
        """The tasks whose node has raised an error of its own, or an interrupt."""
        self._lock = threading.Lock()
        self._writes = set[object]()
        self._writes_ended: Future[None] | None = None

    @property
    def is_set(self) -> bool:
        return self.reason is not None

    def drain(self) -> None:
        """Ask the run to stop at its next checkpoint. Only the service loop calls this."""
        if not self.is_draining:
            self.is_draining = True
            self.when_draining.set_result(None)

    def set(self, stop: Stop) -> None:
        """The first stop decides how the run ends."""
        with self._lock:
            first, self.reason = self.reason is None, self.reason or stop
        if first:
            self.is_draining = True
            self.when_set.set_result(None)

    def seal(self) -> None:
        self.is_sealed = True

    def mark_cancelled(self) -> None:
        """The graph has been cancelled, so the calls that were parked may raise."""
        self.when_cancelled.set_result(None)
        # A future keeps its callbacks, which lead back to the run.
        self.is_draining = True
        self.when_cancelled = self.when_draining = _DONE
        if self.when_set.done():
            self.when_set = _DONE

    def write_began(self, call: object) -> None:
        with self._lock:
            self._writes.add(call)

    def write_ended(self, call: object) -> None:
        with self._lock:
            self._writes.discard(call)
            if self._writes or self._writes_ended is None:
                return
            ended, self._writes_ended = self._writes_ended, None
        ended.set_result(None)

    def when_writes_end(self) -> Future[None] | None:
        """Give a future that is done when no write call is under way, or None if none is now."""
        with self._lock:
            self._writes_ended = (self._writes_ended or shared_future()) if self._writes else None
            return self._writes_ended
