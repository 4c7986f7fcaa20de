"""Keeps a run that may have crashed its scheduler apart from other runs' writes, which a new crash would cut off.

A run is a suspect from a crash until its next checkpoint. It starts once the writes under way have ended, and new ones
wait for it. Every wait is bounded, and is short after a first crash, which nearly always has another cause.
"""

import asyncio
import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator

from stepwell_scheduler.context.stop_signal import StopSignal

REPEATED_CRASHES = 2
_POLL_SECONDS = 0.02
_SECONDS, _REPEATED_SECONDS = (2.0, 5.0), (30.0, 60.0)
"""How long a suspect waits for writes, and how long they then wait for it."""


class Quarantine:
    """Lives on the service loop, except that any thread may end a write. It knows a run by its latch."""

    def __init__(self) -> None:
        self._suspects: dict[StopSignal, tuple[float, asyncio.Event]] = {}
        """Each with the time at which writes stop waiting for it, and the event that clears it sooner."""
        self._waiting: Counter[StopSignal] = Counter()
        self._writes: dict[object, StopSignal] = {}
        self._reviewed_at = 0.0

    async def admit_suspect(self, latch: StopSignal, crashes: int, cleared: asyncio.Event) -> None:
        before, after = _REPEATED_SECONDS if crashes >= REPEATED_CRASHES else _SECONDS
        if crashes >= REPEATED_CRASHES:
            # Such suspects come one after another, so the writes that waited for the last one get their turn.
            await _until(lambda: not self._waiting, _SECONDS[1])
        self._suspects[latch] = time.monotonic() + before + after, cleared
        await _until(lambda: not self._writes or latch.stop is not None, before)
        self._suspects[latch] = time.monotonic() + after, cleared

    async def admit_write(self, latch: StopSignal, call: object, leaving: threading.Event) -> None:
        if self._suspects:
            with self._in_line(latch):
                await _until(lambda: self._may_write(latch) or latch.stop is not None or leaving.is_set())
        if not leaving.is_set():
            self._writes[call] = latch

    def end_write(self, call: object) -> None:
        self._writes.pop(call, None)

    def forget(self, latch: StopSignal) -> None:
        """The run has been let go of."""
        self._suspects.pop(latch, None)
        for call in [call for call, owner in self._writes.copy().items() if owner is latch]:
            self.end_write(call)

    def _may_write(self, latch: StopSignal) -> bool:
        """A suspect may make its own write while all the others wait to make theirs."""
        if (now := time.monotonic()) > self._reviewed_at + _POLL_SECONDS / 2:
            self._reviewed_at = now
            self._suspects = {one: it for one, it in self._suspects.items() if it[0] > now and not it[1].is_set()}
        return self._suspects.keys() <= self._waiting.keys() if latch in self._suspects else not self._suspects

    @contextlib.contextmanager
    def _in_line(self, latch: StopSignal) -> Iterator[None]:
        self._waiting[latch] += 1
        try:
            yield
        finally:
            self._waiting[latch] -= 1
            if not self._waiting[latch]:
                del self._waiting[latch]


async def _until(holds: Callable[[], bool], seconds: float = float("inf")) -> None:
    end = time.monotonic() + seconds
    while not holds() and time.monotonic() < end:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
