"""The rule by which everything is batched: a batch is whatever gathered while the last one was in flight."""

import asyncio
from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")

_MAX_BATCH_BYTES = 4 * 2**20


class BatchQueue(Generic[T]):
    """Queues items for a reader that takes all that are waiting as one batch.

    A lone item goes at once, with no timer.
    """

    def __init__(self) -> None:
        self._items: deque[tuple[T, int]] = deque()
        self._ready = asyncio.Event()
        self._closed = False

    def add(self, item: T, size: int = 0) -> None:
        self._items.append((item, size))
        self._ready.set()

    def close(self) -> None:
        self._closed = True
        self._ready.set()

    async def take(self) -> list[T]:
        """Return the next batch, which is empty only once the queue is closed and drained."""
        while not self._items and not self._closed:
            self._ready.clear()
            await self._ready.wait()
        batch, total = [], 0
        while self._items and total < _MAX_BATCH_BYTES:
            item, size = self._items.popleft()
            batch.append(item)
            total += size
        return batch
