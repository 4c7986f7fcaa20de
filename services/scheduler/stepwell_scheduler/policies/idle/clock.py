"""Stops a node's `idle_timeout` from running while the node waits for Stepwell.

A call waits for Stepwell from its chain's first link to its last, and so no link needs to know of this.
"""

import asyncio
import contextlib
import functools
import inspect
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from langgraph._internal._config import patch_configurable
from langgraph.pregel import _retry
from langgraph.pregel._loop import AsyncPregelLoop, SyncPregelLoop

from stepwell_scheduler.calls.call import PARENT, Call, Next

_MIN_SLEEP_SECONDS = 0.02
_CLOCKS: ContextVar[tuple["IdleClock", ...]] = ContextVar("stepwell_idle_clocks", default=())
"""Those of the nodes around the running code, in subgraphs too."""
_CLOCKS_KEY = "__stepwell_idle_clocks"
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
        """The idle time in seconds. A call that hangs counts, even if a neighbour is waiting for its slot."""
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


async def pause_idle_clocks(call: Call, next: Next) -> Any:
    """The first link of a chain."""
    if not (clocks := _clocks_of(call)):
        return await next()
    with contextlib.ExitStack() as stack:
        for clock in clocks:
            stack.enter_context(clock.waiting(call, call.enclosing()))
        return await next()


async def resume_idle_clocks(call: Call, next: Next) -> Any:
    """The last link, after which the time is the model's or the tool's."""
    if not (clocks := _clocks_of(call)):
        return await next()
    with contextlib.ExitStack() as stack:
        for clock in clocks:
            stack.enter_context(clock.working(call))
        return await next()


def paused() -> contextlib.ExitStack:
    """The context of a wait for Stepwell that is part of no call."""
    stack, parent = contextlib.ExitStack(), PARENT.get()
    for clock in _CLOCKS.get():
        stack.enter_context(clock.waiting(stack, [parent, *parent.enclosing()] if parent else []))
    return stack


def _clocks_of(call: Call) -> tuple[IdleClock, ...]:
    return _CLOCKS.get() or call.where.get(_CLOCKS_KEY, ())


def instrument_idle_timeouts() -> None:
    """Make LangGraph's watchdog read an IdleClock, which stops for a subgraph's checkpoints too. Safe to repeat."""
    original = inspect.unwrap(_retry._arun_with_timeout)

    @functools.wraps(original)
    async def run_with_timeout(task: Any, config: Any, timeout: Any, *args: Any, **options: Any) -> Any:
        if timeout.idle_timeout_secs is None:
            return await original(task, config, timeout, *args, **options)
        token = _CLOCKS.set(clocks := (*_CLOCKS.get(), IdleClock()))
        try:
            return await original(task, patch_configurable(config, {_CLOCKS_KEY: clocks}), timeout, *args, **options)
        finally:
            _CLOCKS.reset(token)

    _retry._arun_with_timeout = run_with_timeout
    _retry._TimedAttemptScope.wait_for_idle_timeout = _watch  # type: ignore[method-assign, assignment]
    for loop, entry in ((AsyncPregelLoop, "__aenter__"), (SyncPregelLoop, "__enter__")):
        for name in (entry, "_put_checkpoint_after_previous"):
            setattr(loop, name, _pausing(inspect.unwrap(getattr(loop, name))))


async def _watch(attempt: Any, seconds: float) -> None:
    clock = _CLOCKS.get()[-1]
    clock.last_progress = lambda: attempt._last_progress
    while (left := seconds - clock.read()) > 0:  # noqa: ASYNC110
        await asyncio.sleep(max(left, _MIN_SLEEP_SECONDS))
    raise TimeoutError


def _pausing(method: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **options: Any) -> Any:
        with paused():
            return method(*args, **options)

    async def arun(*args: Any, **options: Any) -> Any:
        with paused():
            return await method(*args, **options)

    return functools.wraps(method)(arun if inspect.iscoroutinefunction(method) else run)
