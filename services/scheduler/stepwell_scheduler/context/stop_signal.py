"""Stops a run whatever its code catches."""

import threading
from concurrent.futures import Future
from dataclasses import dataclass

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.runtime import RunControl

from stepwell.v1 import run_pb2
from stepwell.v1.run_state_pb2 import Outcome, Release
from stepwell_scheduler.concurrency.bridge import shared_future

PATIENCE = 30.0
"""How long a run that stops itself waits for the writes that are under way."""

_DONE = shared_future()
_DONE.set_result(None)


class Stopped(BaseException):
    """Raised in a graph's model and tool calls once its run has stopped. Catching it does not continue the run."""


@dataclass(frozen=True, slots=True)
class Stop:
    release: Release | None
    """None if the lease is lost, and with it the right to say anything."""
    patience: float
    """How long to wait for the write calls that are under way, before they count as unknown."""


def failure(reason: run_pb2.RunReason.ValueType, error: run_pb2.RunError) -> Release:
    return Release(state=run_pb2.RUN_STATE_FAILED, reason=reason, outcome=Outcome(error=error))


class _RootControl(RunControl):
    """A subgraph that drained would raise inside the node or tool that called it, which could catch that, or be
    halfway through a write. So only the root graph hears of a drain; `RunSaver` stops subgraphs."""

    @property
    def drain_requested(self) -> bool:
        return self.drain_reason is not None and var_child_runnable_config.get() is None


class StopSignal:
    """Once it is tripped, no call starts. Once it is sealed, no checkpoint is written either."""

    def __init__(self) -> None:
        self.control = _RootControl()
        self.stop: Stop | None = None
        self.sealed = False
        self.tripped = shared_future()
        self.opened = shared_future()
        """Done when the graph has been cancelled, and parked calls may raise."""
        self.finished_tasks: set[str] = set()
        """Whatever still runs in the name of one of these is background work, which a stop leaves alone."""
        self.halted_tasks: set[str] = set()
        """The tasks whose node has raised an error of its own, or an interrupt."""
        self._lock = threading.Lock()
        self._writes: set[object] = set()
        self._quiet: Future[None] | None = None

    def trip(self, stop: Stop) -> None:
        """The first stop decides how the run ends."""
        with self._lock:
            first, self.stop = self.stop is None, self.stop or stop
        if first:
            self.control.request_drain()
            self.tripped.set_result(None)

    def open(self) -> None:
        self.opened.set_result(None)
        # A future keeps its callbacks, which lead back to the run.
        self.opened = _DONE
        if self.tripped.done():
            self.tripped = _DONE

    def write_began(self, call: object) -> None:
        with self._lock:
            self._writes.add(call)

    def write_ended(self, call: object) -> None:
        with self._lock:
            self._writes.discard(call)
            if self._writes or self._quiet is None:
                return
            quiet, self._quiet = self._quiet, None
        quiet.set_result(None)

    def quiet(self) -> Future[None] | None:
        """Done when no write call is under way; None if none is now."""
        with self._lock:
            self._quiet = (self._quiet or shared_future()) if self._writes else None
            return self._quiet
