"""Stores the streamed text of all runs in one call, without the cost of a whole commit for each."""

import asyncio
import math
import threading
import time
from typing import Protocol

from stepwell.v1.run_state_pb2 import AppendEventsRequest, CommitRequest
from stepwell_scheduler.concurrency.bridge import Bridge
from stepwell_scheduler.peers import Peers

JOIN_SECONDS = 0.015
"""How long text waits for that of the other runs, which their providers give on the same beat."""
_RETRY_SECONDS = 0.02
_TIMEOUT_SECONDS = 1.0
_MAX_COMMITS = 256


class EventWriter(Protocol):
    """The part of a `Committer` that the path uses."""

    peers: Peers

    @property
    def is_sending(self) -> bool: ...

    def take_events(self) -> CommitRequest | None: ...

    def settle_events(self, request: CommitRequest, first_sequence: int) -> None: ...

    def abort(self) -> None: ...


class TokenPath:
    """Sends the commits that hold only events, joined across runs. Thread-safe.

    Each keeps its number among its lease's commits, so the order and the fence are those of any commit. One that
    state does not confirm is sent again as an ordinary commit, which is safe, and whose reply can tell why.
    """

    def __init__(self, bridge: Bridge) -> None:
        self.due: dict[EventWriter, float] = {}
        self._bridge = bridge
        self._lock = threading.Lock()
        self._next = math.inf
        self._timer: asyncio.TimerHandle | None = None

    def send_at(self, writer: EventWriter, due: float) -> None:
        with self._lock:
            self.due[writer] = due
            if due >= self._next:
                return
            self._next = due
        self._bridge.service_loop.call_soon_threadsafe(self._set_timer)

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        if (due := self._next) < math.inf:
            self._timer = self._bridge.service_loop.call_later(due - time.monotonic(), self._send_due)

    def _send_due(self) -> None:
        now = time.monotonic()
        with self._lock:
            writers = [writer for writer, due in self.due.items() if due <= now + JOIN_SECONDS]
            for writer in writers:
                if writer.is_sending:
                    self.due[writer] = now + _RETRY_SECONDS
                else:
                    del self.due[writer]
            writers = [writer for writer in writers if writer not in self.due]
            self._next = min(self.due.values(), default=math.inf)
        self._set_timer()
        taken = [(writer, request) for writer in writers if (request := writer.take_events())]
        for start in range(0, len(taken), _MAX_COMMITS):
            self._bridge.tasks.spawn(_append(taken[start : start + _MAX_COMMITS]))


async def _append(taken: list[tuple[EventWriter, CommitRequest]]) -> None:
    request, runs = AppendEventsRequest(commits=[commit for _, commit in taken]), taken[0][0].peers.runs
    try:
        # One shard's outage must not hold up the runs on the others.
        sequences = list((await runs.AppendEvents(request, timeout=_TIMEOUT_SECONDS)).first_sequences)
    except Exception:
        sequences = [0] * len(taken)
    except asyncio.CancelledError:
        for writer, _ in taken:
            writer.abort()
        raise
    for (writer, commit), first in zip(taken, sequences, strict=True):
        writer.settle_events(commit, first)
