"""Background tasks that have an owner."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import structlog

from stepwell.errors import Unavailable

log = structlog.get_logger()
T = TypeVar("T")


class Tasks:
    """Keeps tasks alive, logs their failures, and cancels them when their owner closes."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def repeat(self, one_pass: Callable[[], Awaitable[object]], pause: float) -> None:
        """Run passes for ever, with a pause after each. An outage is logged when it begins, not at every pass."""

        async def loop() -> None:
            down = False
            while True:
                try:
                    await one_pass()
                    down = False
                except Unavailable as error:
                    if not down:
                        log.warning("waiting for another service", error=str(error))
                    down = True
                    await asyncio.sleep(0.1)
                except Exception:
                    log.exception("a background pass failed")
                    await asyncio.sleep(1)
                await asyncio.sleep(pause)

        self.spawn(loop())

    async def join(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        # A library can swallow one cancellation, when it races with a timeout of its own.
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=0.1)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a background task failed", exc_info=error)


async def wait_for(event: asyncio.Event, timeout: float | None) -> bool:
    """Wait until the event is set or the time is up, and say whether it is set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
    return event.is_set()
