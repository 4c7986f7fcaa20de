"""Keeps a run that may have crashed its scheduler apart from other runs' writes, which a new crash would cut off.

A run is a suspect from a crash until it reaches a new checkpoint. It starts once the writes under way have ended, and
new ones wait for it. Every wait is bounded, and is short after a first crash, which nearly always has another cause.
"""

import asyncio
import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator

from stepwell_scheduler.context.stop_signal import StopSignal
from stepwell_scheduler.policies.policy import Services

REPEATED_CRASHES = 2
_POLL_SECONDS = 0.02
_SECONDS, _REPEATED_SECONDS = (1.0, 5.0), (30.0, 60.0)
"""How long a suspect waits for writes, and how long they then wait for it."""


class Quarantine:
    """Makes suspect runs and other runs' writes take turns. It knows a run by its stop signal.

    It lives on the service loop, except that any thread may end a write.
    """

    def __init__(self, services: Services) -> None:
        self._suspects: dict[StopSignal, tuple[float, asyncio.Event]] = {}
        """Each with the time at which writes stop waiting for it, and the event that clears it sooner."""
        self._waiting: Counter[StopSignal] = Counter()
        self._writes: dict[object, StopSignal] = {}
        self._reviewed_at = 0.0

    async def admit_suspect(self, stop: StopSignal, crashes: int, cleared: asyncio.Event) -> None:
        before, after = _REPEATED_SECONDS if crashes >= REPEATED_CRASHES else _SECONDS
        if crashes >= REPEATED_CRASHES:
            # Such suspects come one after another, so the writes that waited for the last one get their turn.
            await _until(lambda: not self._waiting, _SECONDS[1])
        self._suspects[stop] = time.monotonic() + before + after, cleared
        await _until(lambda: not self._writes or stop.is_set, before)
        self._suspects[stop] = time.monotonic() + after, cleared

    async def admit_write(self, stop: StopSignal, call: object, leaving: threading.Event) -> None:
        if self._suspects:
            with self._queued(stop):
                await _until(lambda: self._may_write(stop) or stop.is_set or leaving.is_set())
        if not leaving.is_set():
            self._writes[call] = stop

    def end_write(self, call: object) -> None:
        self._writes.pop(call, None)

    def forget(self, stop: StopSignal) -> None:
        """The run has been let go of."""
        self._suspects.pop(stop, None)
        for call in [call for call, owner in self._writes.copy().items() if owner is stop]:
            self.end_write(call)

    def _may_write(self, stop: StopSignal) -> bool:
        """A suspect may make its own write while all the others wait to make theirs."""
        if (now := time.monotonic()) > self._reviewed_at + _POLL_SECONDS / 2:
            self._reviewed_at = now
            self._suspects = {one: it for one, it in self._suspects.items() if it[0] > now and not it[1].is_set()}
        return self._suspects.keys() <= self._waiting.keys() if stop in self._suspects else not self._suspects

    @contextlib.contextmanager
    def _queued(self, stop: StopSignal) -> Iterator[None]:
        self._waiting[stop] += 1
        try:
            yield
        finally:
            self._waiting[stop] -= 1
            if not self._waiting[stop]:
                del self._waiting[stop]


async def _until(holds: Callable[[], bool], seconds: float = float("inf")) -> None:
    end = time.monotonic() + seconds
    while not holds() and time.monotonic() < end:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
