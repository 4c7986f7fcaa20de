"""The clock that a node's `idle_timeout` reads."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from stepwell_scheduler.calls.call import Call

CLOCKS: ContextVar[tuple["IdleClock", ...]] = ContextVar("stepwell_idle_clocks", default=())
"""The clocks of the nodes around the running code, in subgraphs too."""
CLOCKS_KEY = "__stepwell_idle_clocks"
"""Where a node's config holds them, for a call on a thread that lacks the node's context."""


class IdleClock:
    """Measures how long one attempt of a node has made no progress, less its waits for Stepwell. Thread-safe."""

    def __init__(self) -> None:
        self.last_progress: Callable[[], float] = lambda: 0.0
        self._lock = threading.Lock()
        self._idle = 0.0
        self._read_at = time.monotonic()
        self._waits: dict[object, Sequence[Call]] = {}
        """What Stepwell has in hand, each with the calls that it holds up."""
        self._working: dict[object, float] = {}
        """Those of them that have reached their model or tool, and since when."""

    def read(self) -> float:
        """Give the idle time in seconds. A call that hangs counts, even if a neighbour is waiting for its slot."""
        with self._lock:
            now = self._advance()
            silent = (since for call, since in self._working.items() if call in self._waits)
            return max(self._idle, now - max(min(silent, default=now), self.last_progress()))

    @contextlib.contextmanager
    def waiting(self, key: object, holds_up: Sequence[Call]) -> Iterator[None]:
        yield from self._listed(self._waits, key, holds_up)

    @contextlib.contextmanager
    def working(self, key: object) -> Iterator[None]:
        yield from self._listed(self._working, key, time.monotonic())

    def _listed(self, table: dict[object, Any], key: object, value: object) -> Iterator[None]:
        with self._lock:
            self._advance()
            table[key] = value
        try:
            yield
        finally:
            with self._lock:
                self._advance()
                table.pop(key, None)

    def _advance(self) -> float:
        """Account for the time since the last change."""
        now, progress = time.monotonic(), self.last_progress()
        if progress > self._read_at:
            self._idle, self._read_at = 0.0, progress
        waits = self._waits.keys() - self._working.keys()
        if not waits:
            self._idle += now - self._read_at
        for call in {call for key in waits for call in self._waits[key]} & self._working.keys():
            self._working[call] = now
        self._read_at = now
        return now
