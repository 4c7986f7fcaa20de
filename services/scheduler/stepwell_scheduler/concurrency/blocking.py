"""Lets one coroutine serve sync and async callers alike. For a sync caller it is driven by hand, in its thread."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

T = TypeVar("T")


class _Driving(threading.local):
    """Says, for each thread, whether it is driving a coroutine by hand."""

    loop: object = "none"
    """The loop, or None, that was running in this thread when it began to drive a coroutine by hand."""


_driving = _Driving()


def step_blocking(work: Coroutine[Any, Any, Any], error: BaseException | None = None) -> Any:
    """Advance a coroutine with no event loop: its waits block this thread. Raises StopIteration at its end."""
    before, _driving.loop = _driving.loop, asyncio._get_running_loop()
    try:
        return work.send(None) if error is None else work.throw(error)
    finally:
        _driving.loop = before


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits only `wait` and `Bridge.call`, in the caller's own thread and context."""
    try:
        step_blocking(work)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]
    raise RuntimeError(f"{work!r} waited for an event loop")


def is_blocking() -> bool:
    """Say whether this coroutine is driven by hand, for a sync caller, and so must not await an event loop."""
    return _driving.loop is asyncio._get_running_loop()


def blocks_a_loop() -> bool:
    """Say whether a wait here would hold up an event loop, whose other tasks may be what it waits for."""
    return _driving.loop is not None and is_blocking()


async def wait(future: Future[T]) -> T:
    """Wait for a future, by blocking if the caller is sync."""
    if future.done() or is_blocking():
        return future.result()
    return await asyncio.wrap_future(future)


def shared_future() -> Future[Any]:
    """Give a future that none of its waiters can cancel for the others."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future
