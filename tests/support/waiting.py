"""Waiting on conditions, in place of sleeping."""

import asyncio
import inspect
import time


def until(condition, timeout=30):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {inspect.getsource(condition).strip()}"
        time.sleep(0.02)
    return value


async def eventually(condition, timeout=30):
    """The first true value of a condition, which may be a coroutine function."""
    async with asyncio.timeout(timeout):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.02)
