"""Keeps a run that may have crashed its scheduler apart from other runs' writes, which a new crash would cut off.

A run is a suspect from a crash until it reaches a new checkpoint. It starts once the writes under way have ended, and
new ones wait for it, unless those under way need them in order to end. Every wait is bounded, and is short after a
first crash, which nearly always has another cause.
"""

import asyncio
import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator

from stepwell_scheduler.calls.call import Call
from stepwell_scheduler.context.run_context import RunContext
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
        self.child_calls: set[Call] = set()
        """The calls that wait for a child run."""
        self._suspects: dict[StopSignal, tuple[float, asyncio.Event]] = {}
        """Each with the time at which writes stop waiting for it, and the event that clears it sooner."""
        self._unstarted: set[StopSignal] = set()
        self._waiting: Counter[StopSignal] = Counter()
        self._writes: set[Call] = set()
        self._reviewed_at = 0.0

    async def admit_suspect(self, run: RunContext, cleared: asyncio.Event) -> None:
        stop, is_repeated = run.stop, run.claim.crashes >= REPEATED_CRASHES
        before, after = _REPEATED_SECONDS if is_repeated else _SECONDS
        if is_repeated:
            # Such suspects come one after another, so the writes that waited for the last one get their turn.
            await _until(lambda: not self._waiting, _SECONDS[1])
        self._suspects[stop] = time.monotonic() + before + after, cleared
        self._unstarted.add(stop)
        await _until(lambda: self._may_start(run) or stop.is_set, before)
        self._unstarted.discard(stop)
        self._suspects[stop] = time.monotonic() + after, cleared

    async def admit_write(self, call: Call, leaving: threading.Event) -> None:
        stop = call.run.stop
        if self._suspects:
            with self._queued(stop):
                await _until(lambda: self._may_write(call) or stop.is_set or leaving.is_set())
        self._writes.add(call)
        # Its caller may have ended it already, from another thread.
        if leaving.is_set():
            self.end_write(call)

    def end_write(self, call: Call) -> None:
        self._writes.discard(call)

    def forget(self, stop: StopSignal) -> None:
        """The run has been let go of."""
        self._suspects.pop(stop, None)
        self._unstarted.discard(stop)
        for call in self._writes.copy():
            if call.run.stop is stop:
                self.end_write(call)

    def _may_start(self, suspect: RunContext) -> bool:
        """A write of its parent's may be waiting for this very run."""
        parents = {call for call in self._writes_with_children() if call.run.id == _parent_id(suspect)}
        return self._writes.copy() <= parents

    def _may_write(self, call: Call) -> bool:
        """A suspect may write while all the others wait to write, and a needed write may while none is at work."""
        if (now := time.monotonic()) > self._reviewed_at + _POLL_SECONDS / 2:
            self._reviewed_at = now
            self._suspects = {one: it for one, it in self._suspects.items() if it[0] > now and not it[1].is_set()}
        if not all(one in self._unstarted or one in self._waiting for one in self._suspects):
            return False
        is_its_turn = not self._unstarted if call.run.stop in self._suspects else not self._suspects
        return is_its_turn or self._is_needed(call)

    def _is_needed(self, call: Call) -> bool:
        """Any child's write may be, since a family is spread over schedulers, each of which may have a suspect."""
        is_nested = any(outer in self._writes for outer in call.ancestors())
        return is_nested or (bool(_parent_id(call.run)) and any(self._writes_with_children()))

    def _writes_with_children(self) -> Iterator[Call]:
        return (outer for call in self.child_calls for outer in call.ancestors() if outer in self._writes)

    @contextlib.contextmanager
    def _queued(self, stop: StopSignal) -> Iterator[None]:
        self._waiting[stop] += 1
        try:
            yield
        finally:
            self._waiting[stop] -= 1
            if not self._waiting[stop]:
                del self._waiting[stop]


def _parent_id(run: RunContext) -> str:
    return run.claim.run.run.parent_run_id


async def _until(holds: Callable[[], bool], seconds: float = float("inf")) -> None:
    end = time.monotonic() + seconds
    while not holds() and time.monotonic() < end:  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
