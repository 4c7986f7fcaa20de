"""Lets periodic loops sleep while a deployment is idle."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterable

from stepwell._concurrency.tasks import wait_for

SAFETY_SECONDS = 30.0
"""The longest that a loop sleeps, and so the longest that a lost hint can delay its work."""
_LINGER_SECONDS = 2.0

Pass = Callable[[], Awaitable[float | None]]
"""One pass of a loop. It returns in how many seconds its next known work is due, or None if it knows of none."""


class Activity:
    """Knows whether anything has happened lately that could give a loop work.

    While it has, loops keep their pace. Otherwise each sleeps until the next stir or until its next work is due.
    """

    def __init__(self) -> None:
        self._stirred = asyncio.Event()
        self._quiet_from = time.monotonic() + _LINGER_SECONDS

    def stir(self) -> None:
        self._quiet_from = time.monotonic() + _LINGER_SECONDS
        self._stirred.set()

    async def rest(self, looked_at: float, until: float) -> None:
        """Sleep until a stir or a time, unless there has been a stir since shortly before the caller last looked."""
        if looked_at > self._quiet_from and (seconds := until - time.monotonic()) > 0:
            self._stirred.clear()
            await wait_for(self._stirred, seconds)

    def paced(self, one_pass: Pass) -> Callable[[], Awaitable[None]]:
        """Wrap a pass for `Tasks.repeat`, so that it first rests for as long as the one before allows."""
        looked_at = until = -math.inf

        async def rest_and_pass() -> None:
            nonlocal looked_at, until
            await self.rest(looked_at, until)
            looked_at, until = time.monotonic(), -math.inf
            due = await one_pass()
            until = time.monotonic() + (SAFETY_SECONDS if due is None else min(due, SAFETY_SECONDS))

        return rest_and_pass


def soonest_ms(waits: Iterable[object]) -> int:
    """Give the least of the milliseconds among a script's replies, from 1 up to the longest sleep."""
    return max(1, min([round(1000 * SAFETY_SECONDS), *(wait for wait in waits if isinstance(wait, int))]))
