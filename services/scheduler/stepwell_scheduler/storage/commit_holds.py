"""Keeps a commit back until the journal has the outcomes on which it rests."""

import asyncio
from collections import deque
from concurrent.futures import Future


class CommitHolds:
    """What one lease's next commit must wait for. Any thread may add to it, and the rest is for the service loop."""

    def __init__(self) -> None:
        self._holds: deque[Future[None]] = deque()
        self._waiting: asyncio.Future[None] | None = None
        self._is_lifted = False

    def __bool__(self) -> bool:
        return bool(self._holds)

    def add(self, first: Future[None]) -> None:
        """Send nothing that is staged from now on until this is done."""
        self._holds.append(first)

    def lift(self) -> None:
        """Let commits go without waiting, from now on."""
        self._is_lifted = True
        if self._waiting is not None:
            self._waiting.cancel()

    async def wait(self) -> None:
        for _ in range(len(self._holds)):
            if not (first := self._holds.popleft()).done() and not self._is_lifted:
                self._waiting = asyncio.wrap_future(first)
                await asyncio.wait([self._waiting])
